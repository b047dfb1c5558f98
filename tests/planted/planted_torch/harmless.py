"""Other right answers. Each variant gets PyTorch's answer, then the call's arguments."""

import torch

from planted_torch.wrapping import Changes, count, with_gradient

_changes = Changes()
ops = _changes.ops


def variant(op):
    def register(other):
        @_changes(op)
        def replacement(real, *args, **options):
            right = real(*args, **options)  # so that what PyTorch rejects stays rejected
            answer = other(right, *args, **options)
            pairs = zip(answer, right, strict=True) if isinstance(right, tuple) else [(answer, right)]
            if any(_bytes(ours) != _bytes(theirs) for ours, theirs in pairs):
                count(op)  # the test checks that there was something to be lenient about
            return answer

    return register


def _bytes(tensor):
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True).tobytes()


def _wide(x):
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def _signs(size):
    return 1 - 2 * ((torch.arange(size) + 1) % 2)


@variant("sum")
def reversed_order(right, x, *args, **options):
    return torch.sum(x.flip(list(range(x.ndim))), *args, **options).flip(list(range(right.ndim)))


@variant("mean")
def one_by_one(right, x, dim=None, keepdim=False):
    if type(dim) is not int or not x.ndim or not x.numel() or x.element_size() < 4:
        return right
    return (sum(x.unbind(dim)) / x.size(dim)).reshape(right.shape)


@variant("cumsum")
def accumulates_in_its_own_dtype(right, x, dim):
    if x.dtype != torch.float32 or not x.ndim or not x.numel():
        return right
    sums = list(x.unbind(dim))
    for index in range(1, len(sums)):
        sums[index] = sums[index - 1] + sums[index]
    return torch.stack(sums, dim)


@variant("matmul")
def two_blocks(right, x, y):
    if y.ndim < 2 or x.element_size() < 4:
        return right
    half = x.size(-1) // 2
    return x[..., half:] @ y[..., half:, :] + x[..., :half] @ y[..., :half, :]


@variant("tanh")
def in_float64(right, x):
    return torch.tanh(_wide(x)).to(right.dtype)


@variant("linalg.inv")
def inverse_in_float64(right, a):
    return torch.linalg.inv(_wide(a)).to(right.dtype)


@variant("linalg.det")
def of_the_transpose(right, a):
    return torch.linalg.det(a.mT.contiguous())


@variant("exp")
def last_digit_noise(right, x):
    if not right.is_floating_point():
        return right
    limits, value = torch.finfo(right.dtype), right.detach()
    towards = (torch.inf * _signs(x.numel())).reshape(x.shape).to(right.dtype)
    normal = (value > limits.tiny) & (value < limits.max)
    return with_gradient(torch.nextafter(value, towards).where(normal, value), right)


@variant("softmax")
def through_its_logarithm(right, x, dim):
    return torch.log_softmax(x, dim).exp() if x.element_size() >= 4 else right


@variant("rsqrt")
def two_roundings(right, x):
    if x.dtype != torch.float32:
        return right
    return with_gradient((x.sqrt() / x).where(right.isfinite() & (right != 0), right), right)


@variant("linalg.svd")
def flipped_singular_vectors(right, *args, **options):
    u, s, vh = right
    return u * _signs(u.size(-1)), s, vh * _signs(vh.size(-2))[:, None]


@variant("linalg.eigh")
def flipped_eigenvectors(right, *args, **options):
    return right[0], right[1] * _signs(right[1].size(-1))


@variant("linalg.eig")
def eigenvalues_in_another_order(right, a):
    return right[0].flip(-1), right[1].flip(-1)


@variant("linalg.qr")
def flipped_rows_of_r(right, *args, **options):
    q, r = right
    return q * _signs(q.size(-1)), r * _signs(r.size(-2))[:, None]


@variant("sort")
def last_tie_first(right, x, dim=-1, descending=False, stable=False):
    if stable or not x.ndim:
        return right
    values, indices = torch.sort(x.flip(dim), dim=dim, descending=descending, stable=True)
    return values, x.size(dim) - 1 - indices


@variant("topk")
def other_ties_chosen(right, x, k, dim=-1, **options):
    if not x.ndim:
        return right
    values, indices = torch.topk(x.flip(dim), k, dim, **options)
    return values, x.size(dim) - 1 - indices


@variant("maximum")
def other_zero(right, x, y):
    return with_gradient(torch.maximum(y, x) + 0, right) if right.is_floating_point() else right


@variant("log")
def other_nan(right, x):
    return with_gradient(right.where(~right.isnan(), -right), right) if right.is_floating_point() else right


@variant("rand_like")
def other_random_numbers(right, x, **options):
    return torch.rand_like(x, **options)
