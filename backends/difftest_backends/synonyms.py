"""Names that PyTorch documents as the same op. A backend that lacks one name is tried under the others."""

from __future__ import annotations

_SPECIAL = "digamma erf erfc erfinv exp2 expm1 i0 log1p logit polygamma round sinc xlogy"
_GROUPS = [
    *([name, f"special.{name}"] for name in _SPECIAL.split()),
    ["digamma", "special.psi"],
    ["i0", "special.modified_bessel_i0"],
    ["special.i1", "special.modified_bessel_i1"],
    ["lgamma", "special.gammaln"],
    ["mvlgamma", "special.multigammaln"],
    ["sigmoid", "special.expit"],
    ["igamma", "special.gammainc"],
    ["igammac", "special.gammaincc"],
    ["log_softmax", "special.log_softmax"],
    ["abs", "absolute"],
    ["sub", "subtract"],
    ["mul", "multiply"],
    ["div", "true_divide"],
    ["outer", "ger"],
    ["nonzero", "argwhere"],
    ["swapaxes", "swapdims"],
    ["split", "split_with_sizes"],
]


def same_ops(op: str) -> list[str]:
    return [name for group in _GROUPS if op in group for name in group if name != op]
