"""Modes under which the reference runs a user's model."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from difftest_backends.torch.float64 import LARGE

# Ops that only move, pick or compare elements are exact, and some of their gradients test for equality.
_ARITHMETIC = re.compile(
    r"add|sub|mul|div|pow|exp|log|sin|cos|tan|sqrt|reciprocal|sigmoid|elu|silu|mish|erf|soft|swish|lerp|prod|sum"
    r"|mean|var|std|norm|mm|mv|dot|conv|attention|avg_pool|upsample|sampler|rnn|lstm|gru|loss|entropy|dist|fft|linalg"
)


class Watching(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, notify: Callable[[str], None]) -> None:
        super().__init__()
        self.notify = notify

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_one_draw = func is torch.rand and args in (([],), ((),), (1,))
        self.notify("rand_scalar" if is_one_draw else getattr(func, "__name__", ""))
        return func(*args, **(kwargs or {}))


class Disturbing(TorchDispatchMode):  # type: ignore[misc]
    """Moves the operands of each kernel at random. It works below autograd, so the gradient's kernels are disturbed too."""

    def __init__(self, seed: int, steps: Mapping[str, float]) -> None:
        super().__init__()
        self.steps = {getattr(torch, dtype): step for dtype, step in steps.items()}
        self.generator = torch.Generator().manual_seed(seed)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled under this mode, and keeping Dynamo out of it would cost an import of seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if movable := _movable(func):
            args = [self._moved(value) if moves else value for value, moves in zip(args, movable)]
        result = func(*args, **(kwargs or {}))
        if func is torch.ops.aten._log_softmax.default and result.dtype in (torch.float32, torch.float64):
            # The sum inside this kernel is no operand. Its rounding shifts a logarithm that may be far smaller than 1,
            # as a confident classifier's is, and the gradient of that is a difference of two numbers near 1.
            result += self._factors(result, result.shape) - 1
        return result

    def _moved(self, value: Any) -> Any:
        if (
            not isinstance(value, torch.Tensor)
            or value.dtype not in self.steps
            or value.layout != torch.strided
        ):
            return value
        # A kernel may rely on its operand's strides.
        moved = torch.empty_like(value)
        if value.numel() < LARGE or moved.stride() != value.stride():
            return _scaled(value, self._factors(value, value.shape), moved)
        # A large weight is moved in parts that fit the cache. Drawing takes longest, so they share their draws.
        factors, count = self._factors(value, (2 * LARGE,)), value.numel()
        for part, out in zip(*(own.as_strided((count,), (1,)).split(LARGE) for own in (value, moved))):
            start = int(torch.randint(LARGE, (), generator=self.generator))
            _scaled(part, factors[start : start + len(part)], out)
        return moved

    def _factors(self, value: Any, shape: Any) -> Any:
        wide = torch.promote_types(value.dtype, torch.float32)
        shares = torch.rand(shape, generator=self.generator, dtype=wide.to_real()).to(value.device)
        return 1 + self.steps[value.dtype] * (2 * shares - 1)


@functools.cache
def _movable(func: Any) -> list[bool]:
    """Whether each operand of an arithmetic kernel may be moved. It is empty for any other kernel."""
    formals = func._schema.arguments if _ARITHMETIC.search(func.overloadpacket.__name__) else ()
    # An operand that is written to must stay itself. Batch norm's schema does not say that its statistics are.
    return [not (formal.alias_info or formal.name.startswith("running_")) for formal in formals]


def _scaled(value: Any, factors: Any, out: Any) -> Any:
    """Whole numbers stay as they are, since they are exact, and may be masks, labels or positions."""
    return torch.where(value.real == value.real.round(), value, (value * factors).to(value.dtype), out=out)
