"""The calls that are measured: for each case, one of its samples in a real dtype, and one in a complex dtype."""

from dataclasses import replace

import numpy as np

from difftest._data.arrays import COMPLEXES, FLOATS

INPUTS = ("ordinary", "small", "masked")
_MOST_ELEMENTS = 4096


def drawn_calls(samples, rng):
    """Pairs of the kind of input and a planned call. `samples` are all those of one case."""
    plain = [planned for planned in samples if planned.call.is_plain and planned.case.compare != "random"]
    usual = [planned for planned in plain if not planned.call.edge and planned.call.size <= _MOST_ELEMENTS]
    long_sums = [planned for planned in plain if "deep-long" in planned.call.id]
    # A function that is left without large inputs may take a step for each unit of its argument.
    edges = {planned.call.edge for planned in samples}
    kinds = INPUTS if "large" in edges or "subnormal" not in edges else INPUTS[:2]
    for dtype in (str(rng.choice(FLOATS)), str(rng.choice(COMPLEXES))):
        # A long sum costs as much as a hundred other calls.
        usable = long_sums if long_sums and rng.random() < 0.2 else usual
        sources = (dtype, "float32") if dtype in FLOATS else (dtype,)
        if fitting := [
            planned for planned in usable if _dtypes(planned.call) in ({name} for name in sources)
        ]:
            planned, kind = fitting[rng.integers(len(fitting))], kinds[rng.integers(len(kinds))]
            call = _as_input(kind, _in_dtype(planned.call, dtype), dtype, rng)
            yield kind, dtype, replace(planned, call=call, compiled=True, by_backward=True, further=True)


def _dtypes(call):
    return {array.dtype for array in call.arrays if array.dtype in (*FLOATS, *COMPLEXES)}


def _in_dtype(call, dtype):
    def recast(array):
        # As decimals the numbers fill all of float64's digits. As float32 holds them, their sums would be exact.
        widens = (array.dtype, dtype) == ("float32", "float64")
        return array.holding(array.values.astype(str).astype(float) if widens else array.values, dtype)

    own = _dtypes(call)
    return call.with_arrays(recast(array) if array.dtype in own else array for array in call.arrays)


def _as_input(kind, call, dtype, rng):
    """Only the first operand changes, since others may be weights, or labels with a domain of their own."""
    first = next((array for array in call.arrays if array.differentiable and array.size), None)
    if first is None or kind == "ordinary":
        return call
    scale, mask = (2.0**-8, -1e4) if dtype == "float16" else (2.0**-24, -1e9)
    values = (
        first.values * scale
        if kind == "small"
        else np.where(rng.random(first.shape) < 0.4, mask, first.values)
    )
    return call.with_arrays(array.holding(values) if array is first else array for array in call.arrays)
