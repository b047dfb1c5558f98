"""One kind of bug in each op. Apart from its bug, an op is PyTorch's own."""

import ctypes
import itertools
import os
import time

import torch

from planted_torch.wrapping import Changes, count, with_gradient

plant = Changes()
ops = plant.ops


def _scaled_at(values, index, factor):
    factors = torch.ones(values.numel(), dtype=values.dtype)
    factors[index] = factor
    return with_gradient(values * factors.reshape(values.shape), values)


def _tensors(*values):
    return all(isinstance(value, torch.Tensor) for value in values)


# Values


@plant("abs")
def one_wrong_element(real, x):
    return _scaled_at(real(x), 613, -1) if x.numel() > 1000 else real(x)


@plant("exp")
def one_slightly_wrong_element(real, x):
    return _scaled_at(real(x), x.numel() * 7 // 9, 1.001) if x.numel() > 1000 else real(x)


@plant("square")
def wrong_vector_tail(real, x):
    tail = x.numel() % 16
    return _scaled_at(real(x), slice(-tail, None), 0) if x.numel() > 16 and tail else real(x)


@plant("sin")
def float16_inside_float32(real, x):
    return with_gradient(real(x).half().float(), real(x)) if x.dtype == torch.float32 else real(x)


@plant("sqrt")
def float32_inside_float64(real, x):
    return real(x.float()).double() if x.dtype == torch.float64 else real(x)


@plant("tanh")
def saturates_early(real, x):
    """At most 9e-5 off, which a tolerance of 1e-4 lets through."""
    return torch.where(x.abs() > 5, x.sign(), real(x)) if x.dtype == torch.float32 else real(x)


@plant("log1p")
def loses_small_results(real, x):
    return torch.log(1 + x) if x.dtype == torch.float32 else real(x)


@plant("mul")
def swapped_broadcast(real, x, y):
    if _tensors(x, y) and x.ndim == 2 and y.shape == x.shape[:1] == x.shape[1:]:
        y = y[:, None]
    return real(x, y)


@plant("add")
def int64_through_float(real, x, y, **options):
    right = real(x, y, **options)
    return right.double().long() if right.dtype == torch.int64 else right


@plant("sub")
def ignored_argument(real, x, y, alpha=1):
    return real(x, y)


@plant("floor")
def ignored_strides(real, x):
    if 0 not in x.stride() and not x.is_contiguous():
        x = x.as_strided(x.shape, torch.empty(x.shape).stride())
    return real(x)


@plant("cumsum")
def wrong_negative_axis(real, x, dim):
    return real(x, -dim - 1 if -x.ndim <= dim < -1 else dim)


@plant("div")
def untruncated_quotient(real, x, y, rounding_mode=None):
    """What MindSpore's TruncateDiv once did for floats."""
    right = real(x, y, rounding_mode=rounding_mode)
    return real(x, y) if rounding_mode == "trunc" and right.is_floating_point() else right


@plant("round")
def halves_away_from_zero(real, x, **options):
    right = real(x, **options)
    return (
        right
        if options or not x.is_floating_point()
        else (x + 0.5 * x.sign()).where(x.frac().abs() == 0.5, right)
    )


@plant("remainder")
def sign_of_the_dividend(real, x, y):
    return torch.fmod(x, y)


@plant("sum")
def narrow_accumulator(real, x, *args, **options):
    right = real(x, *args, **options)
    return right.to(torch.int8).long() if x.dtype == torch.int8 else right


@plant("linalg.inv")
def transposed_in_batches(real, a):
    return real(a).mT if a.ndim > 2 else real(a)


@plant("matmul")
def conjugated_operand(real, x, y):
    return real(x.conj(), y)


@plant("sort")
def indices_of_another_order(real, x, *args, **options):
    values, indices = real(x, *args, **options)
    return values, indices.flip(-1) if indices.ndim else indices


@plant("linalg.svd")
def flips_one_side_only(real, a, *args, **options):
    u, s, vh = real(a, *args, **options)
    return -u, s, vh


# Special values


@plant("maximum")
def dropped_nan(real, x, y):
    right = real(x, y)
    return right.where(~right.isnan(), torch.fmax(x, y))


@plant("minimum")
def dropped_nan_in_second_operand(real, x, y):
    return real(x, y.where(~y.isnan(), x) if y.isnan().any() else y)


@plant("hypot")
def overflows_on_the_way(real, x, y):
    right = real(x, y)
    return right.where((x * x + y * y).isfinite() | right.isnan(), torch.inf)


@plant("neg")
def lost_sign_of_zero(real, x):
    return real(x) + 0


@plant("positive")
def flushed_subnormals(real, x):
    if not x.is_floating_point():
        return real(x)
    return with_gradient(x * (x.abs() >= torch.finfo(x.dtype).tiny), x)


@plant("acosh")
def clamped_to_the_domain(real, x):
    return real(x.where(~(x < 1), 1)) if x.is_floating_point() else real(x)


# Form


@plant("argmin")
def wrong_dtype(real, *args, **options):
    return real(*args, **options).int()


@plant("true_divide")
def wrong_promotion(real, x, y):
    right = real(x, y)
    return right.to(x.dtype) if x.is_floating_point() else right


@plant("mean")
def ignored_keepdim(real, *args, keepdim=False, **options):
    return real(*args, **options)


@plant("trunc")
def no_scalars(real, x):
    return torch.atleast_1d(real(x))


@plant("median")
def wrong_structure(real, *args, **options):
    right = real(*args, **options)
    return right[0] if isinstance(right, tuple) else right


@plant("cummin")
def wrong_dtype_beside_wrong_value(real, x, dim):
    real(x, dim)
    values, indices = torch.cummax(x, dim)
    return values, indices.int()


@plant("reciprocal")
def changed_input(real, x):
    right = real(x.clone())
    if right.dtype == x.dtype:
        x.data.copy_(right)
    return right


@plant("nn.functional.leaky_relu")
def wrong_default(real, x, negative_slope=0.2, **options):
    return real(x, negative_slope, **options)


# Errors


@plant("index_select")
def accepts_invalid(real, x, dim, index):
    return real(x, dim, index.clamp(max=x.size(dim) - 1) if x.numel() else index)


@plant("ceil")
def rejects_empty(real, x):
    if not x.numel():
        raise ValueError("the input must have elements")
    return real(x)


# Gradients


@plant("sigmoid")
def ignored_cotangent(real, x):
    """Right for a cotangent of ones only."""
    right = real(x)
    if right.requires_grad:
        right.register_hook(torch.ones_like)
    return right.clone()


@plant("atan2")
def second_gradient_dropped(real, x, y):
    return real(x, y.detach())


@plant("rsub")
def broadcast_gradient_averaged(real, x, y, **options):
    right = real(x, y, **options)
    if _tensors(y) and y.requires_grad and 0 < y.numel() < right.numel():
        return real(x, with_gradient(y, y * (y.numel() / right.numel())), **options)
    return right


@plant("cosh")
def gradient_not_conjugated(real, x):
    return with_gradient(real(x), x * torch.sinh(x.detach()).conj()) if x.is_complex() else real(x)


@plant("nn.functional.relu")
def other_subgradient(real, x, **options):
    right = real(x, **options)
    return with_gradient(right, x.where(x == 0, right))


# Processes

_calls = itertools.count(1)
_results = {}
_spoilt = []


@plant("log")
def crash_on_a_scalar(real, x):
    if not x.ndim:
        ctypes.string_at(0)
    return real(x)


@plant("bitwise_not")
def crash_on_the_third_call(real, x):
    if next(_calls) == 3:
        os.abort()
    return real(x)


@plant("isinf")
def stale_cache(real, x):
    return _results.setdefault((x.shape, x.dtype), real(x))


@plant("isnan")
def hang(real, x):
    if x.shape == (33,):
        time.sleep(3600)
    return real(x)


@plant("signbit")
def wrong_once(real, x):
    return ~real(x) if x.shape == (33,) and count("signbit") == 1 else real(x)


@plant("isfinite")
def wrong_every_other_time(real, x):
    return ~real(x) if x.shape == (33,) and count("isfinite") % 2 else real(x)


@plant("logical_not")
def spoils_its_process(real, x):
    """As a failed assertion on a GPU does, after which every call fails."""
    if x.shape == (7,):
        _spoilt.append(True)
    if _spoilt:
        raise RuntimeError("CUDA error: device-side assert triggered")
    return real(x)


@plant("isreal")
def on_another_device(real, x):
    return real(x).to("meta")
