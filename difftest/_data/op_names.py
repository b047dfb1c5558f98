"""The ops that a call file may name: PyTorch's tensor ops, and nothing that reaches files or settings."""

from __future__ import annotations

from functools import cache
from pathlib import Path


@cache
def op_names() -> frozenset[str]:
    return _names_in("op_names.txt")


@cache
def ops_with_out() -> frozenset[str]:
    """Those that give one float32 tensor for float32 inputs, and can write it into `out`."""
    return _names_in("ops_with_out.txt")


def _names_in(file: str) -> frozenset[str]:
    lines = Path(__file__).with_name(file).read_text(encoding="utf-8").splitlines()
    return frozenset(line for line in lines if not line.startswith("#"))
