"""NumPy and SciPy formulas, as a backend and as the referee."""

from __future__ import annotations

from typing import Any, ClassVar

from difftest.adapter import Adapter, Gradient, ScriptKit, Unsupported, declare

_PREAMBLE = """\
import scipy.linalg
from scipy import special
np.seterr(all="ignore")
tensor = lambda values, dtype: values
to_numpy = np.asarray
"""


class NumPyScripts(ScriptKit):
    tensor = "np.array({values}, {dtype})"
    to_numpy = "{}"


class Formulas(Adapter):
    requires: ClassVar[dict[str, str]] = {"numpy": "", "scipy": "", "mpmath": ""}
    title = "NumPy"
    scripts = NumPyScripts()
    role = "referee"
    spins = parses = False
    cached_with = ("numpy", "scipy", "mpmath")
    limitations = tuple(
        declare(
            "dtype",
            "NumPy has no loop for this dtype",
            "not supported for the input types",
            "is unsupported in linalg",
        )
    )
    broadcast = "np.broadcast_to"
    missing_dtypes = ("bfloat16",)

    def preamble(self, device: str, mode: str, check: str) -> str:
        return _PREAMBLE

    def dtype_source(self, dtype: str) -> str:
        if dtype in self.missing_dtypes:
            raise Unsupported(f"NumPy has no {dtype}", lacks="dtype")
        return f"np.dtype({dtype!r})"

    def exact(self, inputs: list[str], gradient: Gradient | None) -> str:
        start, given = "from difftest_backends import exact\n", f"f, [{', '.join(inputs)}]"
        if gradient is None:
            return f"{start}result = exact.values({given})"
        return f"{start}grads = exact.gradients({given}, {[inputs.index(name) for name in gradient.wrt]}, w0)"

    def load(self) -> dict[str, str]:
        import numpy
        import scipy.linalg
        import scipy.special

        return {"numpy": numpy.__version__, "scipy": scipy.__version__}

    def describe(self, value: Any) -> tuple[str, str] | None:
        import numpy

        return (value.dtype.name, "cpu") if isinstance(value, (numpy.ndarray, numpy.generic)) else None
