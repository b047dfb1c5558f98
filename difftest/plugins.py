"""What a backend needs besides `difftest.adapter`, to write call files and test helpers of its own.

Workers import this module, so it runs on Python 3.9 and needs only NumPy.
"""

from difftest._capture import check_capture
from difftest._data.arrays import DTYPES, Array
from difftest._data.callfile import encode_call
from difftest._data.calls import Call, is_in_place, is_layer
from difftest._data.encoding import MAX_ELEMENTS, MAX_RANK
from difftest._data.op_families import synonyms
from difftest._data.op_names import op_names
from difftest._data.trees import leaves, map_leaves

__all__ = [
    "DTYPES",
    "MAX_ELEMENTS",
    "MAX_RANK",
    "Array",
    "Call",
    "check_capture",
    "encode_call",
    "is_in_place",
    "is_layer",
    "leaves",
    "map_leaves",
    "op_names",
    "synonyms",
]
