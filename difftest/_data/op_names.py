"""The ops that a call file may name: PyTorch's tensor ops, and nothing that reaches files or settings."""

from __future__ import annotations

from functools import cache
from pathlib import Path


@cache
def op_names() -> frozenset[str]:
    lines = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines()
    return frozenset(line for line in lines if not line.startswith("#"))
