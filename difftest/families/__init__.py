"""Families: the inputs that a case is tried on. Each is a list, so that `+` joins them."""

from difftest._data.calls import Call, Dynamic, Vmap
from difftest._data.case import Context, Samples
from difftest.families._axes import along_axes
from difftest.families._base import sample
from difftest.families._cases import binary, function, reduction, unary
from difftest.families._covering import covering
from difftest.families._edges import edges, with_arguments
from difftest.families._elementwise import broadcasting, elementwise, tensors, with_scalar
from difftest.families._matrices import matrix, square_matrices
from difftest.families._values import ALL_DTYPES, EDGES, FLOAT_DTYPES, INTEGER_DTYPES, REALS, draw

__all__ = [
    "ALL_DTYPES",
    "EDGES",
    "FLOAT_DTYPES",
    "INTEGER_DTYPES",
    "REALS",
    "Call",
    "Context",
    "Dynamic",
    "Samples",
    "Vmap",
    "along_axes",
    "binary",
    "broadcasting",
    "covering",
    "draw",
    "edges",
    "elementwise",
    "function",
    "matrix",
    "reduction",
    "sample",
    "square_matrices",
    "tensors",
    "unary",
    "with_arguments",
    "with_scalar",
]
