"""Deep samples of many elements: long sums, long axes and many repeats of one index.

Some ops give an output that grows as a power of the input's size, so each op that takes them is named here.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from difftest import array
from difftest.families import Call, Context, Samples, draw

_LONG = 70_001  # past 2**16, and a prime
_REPEATS = 5_000  # past 2048, where adding 1 no longer changes a float16
_F = "nn.functional."
# Terms of one sign make a sum that stalls in low precision, and these stay below float16's largest number.
_TERMS = (0.25, 1.0)
_SUMMING = ("float32", "float16", "bfloat16")


class _Inputs:
    def __init__(self, context: Context, dtype: str) -> None:
        self._rng, self._dtype = context.rng("long", dtype), dtype

    def __call__(self, *shape: int, constant: bool = False) -> Any:
        drawn = draw(self._rng, shape, "float64", _TERMS)
        return array(drawn.values, self._dtype, constant=constant)

    def indices(self, *shape: int) -> Any:
        """Of three places only, so that each is hit very often."""
        return array(self._rng.integers(3, size=shape), "int64")


Arguments = Callable[[_Inputs], tuple[Any, ...]]
_ALONG: list[Arguments] = [lambda x: (x(_LONG), 0), lambda x: (x(_REPEATS, 3), 0)]
_WHOLE: list[Arguments] = [lambda x: (x(_LONG),)]
_PAIRED: list[Arguments] = [lambda x: (x(_LONG), x(_LONG))]
_SUMS: dict[str, list[Arguments]] = {
    "sum mean nansum nanmean logsumexp Tensor.sum Tensor.mean": _ALONG,
    f"cumsum logcumsumexp softmax log_softmax {_F}softmax {_F}log_softmax": _ALONG,
    "std var std_mean var_mean norm linalg.norm linalg.vector_norm trapezoid": _WHOLE,
    f"dot vdot inner dist {_F}mse_loss {_F}l1_loss {_F}smooth_l1_loss {_F}huber_loss": _PAIRED,
    "mm matmul": [lambda x: (x(2, _REPEATS), x(_REPEATS, 3))],
    "mv": [lambda x: (x(3, _REPEATS), x(_REPEATS))],
    "bmm": [lambda x: (x(2, 2, _REPEATS), x(2, _REPEATS, 2))],
    f"{_F}linear": [
        lambda x: (x(2, _REPEATS), x(3, _REPEATS), x(3)),
        lambda x: (x(_REPEATS, 2), x(3, 2), x(3)),
    ],
    f"{_F}layer_norm {_F}rms_norm": [lambda x: (x(2, _REPEATS), (_REPEATS,), x(_REPEATS))],
    f"{_F}batch_norm": [
        lambda x: (x(_REPEATS, 2), x(2, constant=True), x(2, constant=True), x(2), x(2), True)
    ],
    f"{_F}adaptive_avg_pool2d": [lambda x: (x(1, 2, 71, 71), 1)],
    f"{_F}avg_pool2d": [lambda x: (x(1, 2, 71, 71), 71, 71)],
    f"{_F}conv2d": [lambda x: (x(1, 600, 3, 4), x(2, 600, 3, 3))],
    f"{_F}cross_entropy {_F}nll_loss": [lambda x: (x(_REPEATS, 3), x.indices(_REPEATS))],
    "index_add": [lambda x: (x(3, 2), 0, x.indices(_REPEATS), x(_REPEATS, 2))],
    "scatter_add": [lambda x: (x(3), 0, x.indices(_REPEATS), x(_REPEATS))],
    "index_put": [lambda x: (x(3), (x.indices(_REPEATS),), x(_REPEATS), True)],
    "bincount": [lambda x: (x.indices(_REPEATS), x(_REPEATS, constant=True))],
    # These sum in their gradients.
    "index_select gather": [lambda x: (x(3), 0, x.indices(_REPEATS))],
    "take Tensor.__getitem__": [lambda x: (x(3), x.indices(_REPEATS))],
    f"{_F}embedding": [lambda x: (x.indices(_REPEATS), x(3, 2))],
    "broadcast_to Tensor.expand": [lambda x: (x(1, 2), (_REPEATS, 2))],
    "add mul": [lambda x: (x(_REPEATS, 2), x(2))],
}
_MOVES: dict[str, list[Arguments]] = {
    "max min amax amin argmax argmin cummax cummin sort argsort median": [lambda x: (x(_LONG), 0)],
    "topk kthvalue": [lambda x: (x(_LONG), 5)],
    "nonzero count_nonzero unique any all t": _WHOLE,
    "flip": [lambda x: (x(263, 257), (0, 1))],
    "roll": [lambda x: (x(_LONG), 3)],
    "tril triu": [lambda x: (x(263, 257),)],
    "transpose": [lambda x: (x(263, 257), 0, 1)],
    "cat stack": [lambda x: ([x(263, 129), x(263, 129)], 1)],
}


def long_inputs(op: str) -> list[Samples]:
    def make(context: Context) -> Iterator[Call]:
        for table, dtypes in ((_SUMS, _SUMMING), (_MOVES, ("float32",))):
            forms = [form for names, listed in table.items() if op in names.split() for form in listed]
            for (number, form), dtype in itertools.product(enumerate(forms), dtypes):
                yield Call(f"long-{number}", op, form(_Inputs(context, dtype)), edge="long")

    return [make]
