"""The errors of CANN, Ascend's toolkit, which MindSpore and torch_npu both pass on."""

from __future__ import annotations

import re

DTYPE_REFUSAL = "should be in dtype support list"
_DTYPES = {"FLOAT": "float32", "DOUBLE": "float64", "BF16": "bfloat16"}


def refused_dtype(text: str) -> str:
    """The dtype that an error refuses, or "". CANN names it in its own way, and then lists those that it takes."""
    named = re.findall(r"DT_(\w+)", text.partition(DTYPE_REFUSAL)[0])
    return _DTYPES.get(named[-1], named[-1].lower()) if named else ""
