"""Labels for the calls that no family has labelled: those from a file, and those that fuzzing makes."""

import numpy as np

from difftest._data.arrays import dtype_class, is_inexact, smallest_normal
from difftest._data.calls import Call


def edge_of(call: Call) -> str:
    """What is unusual about the call's inputs, if anything is."""
    if any(not each.size for each in call.arrays):
        return "empty"
    floats = [(each.values, each.dtype) for each in call.arrays if is_inexact(each.dtype)]
    integers = [each.values for each in call.arrays if dtype_class(each.dtype) == "integer"]
    traits = {
        "nan": (np.isnan(values) for values, _ in floats),
        "inf": (np.isinf(values) for values, _ in floats),
        "subnormal": ((values != 0) & (np.abs(values) < smallest_normal(dtype)) for values, dtype in floats),
        "large": (np.abs(values) > 1e10 for values in (each.astype(complex) for each, _ in floats)),
        "limits": (np.abs(values.astype(float)) > 2**24 for values in integers),
    }
    return next((name for name, masks in traits.items() if any(mask.any() for mask in masks)), "")
