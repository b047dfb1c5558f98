"""Random ops. They follow MindSpore's seed, but draw other numbers than the real kernels would."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor

from .arguments import Unhandled, integer, require, sizes
from .dispatch import reached_through, stand_in
from .in_place import write
from .tensors import FLOATS, constant, values, wide, wide_float

# How far one draw of a real op advances its generator.
_STEP = 12
_SIGNIFICANT_BITS = {ms.bfloat16: 8, ms.float16: 11, ms.float32: 24, ms.float64: 53}


def _numpy(generator: Any, device: Any = None) -> np.random.Generator:
    if device is not None:
        raise Unhandled("the argument device")
    state = (generator or ms.default_generator)._step(constant(_STEP))
    return np.random.default_rng([int(part) % 2**64 for part in state])


def _float(dtype: Any) -> Any:
    require(dtype is None or dtype in FLOATS, f"dtype must be a float dtype, but is {dtype}")
    return dtype or ms.float32


@stand_in("mint.rand", trial=lambda op, x: op(2))
def rand(*size: Any, generator: Any = None, dtype: Any = None, device: Any = None) -> Tensor:
    # Drawn on the dtype's own grid, so that rounding cannot give 1.
    steps = 2 ** _SIGNIFICANT_BITS[_float(dtype)]
    return constant(_numpy(generator, device).integers(steps, size=sizes(size)) / steps, _float(dtype))


@stand_in("mint.randn", trial=lambda op, x: op(2))
def randn(*size: Any, generator: Any = None, dtype: Any = None, device: Any = None) -> Tensor:
    return constant(_numpy(generator, device).standard_normal(sizes(size)), _float(dtype))


@stand_in("mint.rand_like", trial=lambda op, x: op(x))
def rand_like(input: Tensor, *, dtype: Any = None, device: Any = None) -> Tensor:
    return rand(input.shape, dtype=dtype or input.dtype, device=device)


@stand_in("mint.randn_like", trial=lambda op, x: op(x))
def randn_like(input: Tensor, *, dtype: Any = None, device: Any = None) -> Tensor:
    return randn(input.shape, dtype=dtype or input.dtype, device=device)


@stand_in("mint.randint", trial=lambda op, x: op(0, 3, (2,)))
def randint(*args: Any, generator: Any = None, dtype: Any = None, device: Any = None) -> Tensor:
    require(len(args) in (2, 3), "low, high and size must be given by position, and only low may be left out")
    low, high, size = (0, *args)[-3:]
    drawn = _numpy(generator, device).integers(integer(low), integer(high), sizes([size]))
    return constant(drawn, dtype or ms.int64)


@stand_in("mint.randint_like", trial=lambda op, x: op(x, 0, 3))
def randint_like(input: Tensor, *args: Any, dtype: Any = None, device: Any = None) -> Tensor:
    return randint(*args, input.shape, dtype=dtype or input.dtype, device=device)


@stand_in("mint.randperm", trial=lambda op, x: op(3))
def randperm(n: int, *, generator: Any = None, dtype: Any = ms.int64) -> Tensor:
    return constant(_numpy(generator).permutation(*sizes([n])), dtype)


@stand_in("mint.normal", trial=lambda op, x: op(0.0, 1.0, (2,)))
def normal(mean: Any = 0.0, std: Any = 1.0, size: Any = None, generator: Any = None) -> Tensor:
    dtype = next((_float(x.dtype) for x in (mean, std) if isinstance(x, Tensor)), ms.float32)
    mean, std = (values(x) if isinstance(x, Tensor) else x for x in (mean, std))
    return constant(_numpy(generator).normal(mean, std, None if size is None else sizes([size])), dtype)


@stand_in("mint.bernoulli", trial=lambda op, x: op(x))
def bernoulli(input: Tensor, *, generator: Any = None) -> Tensor:
    chances = values(wide_float(input))
    require(((chances >= 0) & (chances <= 1)).all(), "the probabilities must be in [0, 1]")
    return constant(_numpy(generator).random(input.shape) < chances, input.dtype)


@stand_in("mint.multinomial", trial=lambda op, x: op(x, 1))
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Any = None
) -> Tensor:
    require(input.ndim in (1, 2), "the input must have 1 or 2 axes")
    require(num_samples > 0, "num_samples must be positive")
    rows, draw = np.atleast_2d(values(wide_float(input))), _numpy(generator)
    require((rows >= 0).all() and (rows.sum(1) > 0).all(), "the weights must not be negative or all 0")
    drawn = [draw.choice(len(row), num_samples, replacement, row / row.sum()) for row in rows]
    return constant(np.reshape(drawn, (*input.shape[:-1], num_samples)), ms.int64)


@stand_in("Tensor.normal_", trial=lambda op, x: op(x))
def normal_(self: Tensor, mean: float = 0, std: float = 1, *, generator: Any = None) -> Tensor:
    return write(self, constant(_numpy(generator).normal(mean, std, self.shape), _float(self.dtype)))


@stand_in("Tensor.uniform_", trial=lambda op, x: op(x))
def uniform_(self: Tensor, from_: float = 0, to: float = 1, *, generator: Any = None) -> Tensor:
    require(from_ <= to, "from_ must not exceed to")
    drawn = values(wide(rand(self.shape, generator=generator, dtype=self.dtype)))
    return write(self, constant(from_ + (to - from_) * drawn, self.dtype))


def _drops(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> bool:
    return bool(training and p)


@stand_in("mint.nn.functional.dropout", trial=lambda op, x: op(x), only=("training", _drops))
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    require(0 <= p <= 1, f"p must be in [0, 1], but is {p}")
    x = wide_float(input)
    # Through `ops.dropout`, since that is where both sides of a comparison are given the same masks.
    dropped = (x * 0 if p == 1 else ms.ops.dropout(x, float(p))).astype(input.dtype)
    return write(input, dropped) if inplace else dropped


reached_through("mint.nn.functional.dropout", "FuncDropoutExt", arguments=4)
