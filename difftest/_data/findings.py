"""A finding: results that share a cause, shown once by their smallest call."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

UNSTABLE = "unstable"
DEPENDENT = "needs earlier calls"
RECORDED = "recorded"  # its target is on another machine, so it was not run again


@dataclass
class Finding:
    """An entry of findings.json, which lists new findings first and the gravest of them first.

    `detail` may hold: `call`, `expected` and `actual` as short text; `where`, the output or gradient
    concerned; `differing` and `total`, counts of elements; `worst`, the largest error, and its `index`;
    `tolerance` as text; and from the referee, `wrong` (target, reference or both), `ulps` and `referee`.
    """

    id: str
    op: str
    backend: str
    device: str
    check: str
    verdict: str
    kind: str | None
    sample: str
    mode: str
    spelling: str
    dtype: str = ""
    edge: str = ""
    kinds: list[str] = field(default_factory=list)
    modes: list[str] = field(default_factory=list)
    spellings: list[str] = field(default_factory=list)
    count: int = 1  # results
    known: bool = False
    reason: str = ""
    message: str = ""
    detail: dict[str, Any] = field(default_factory=dict)
    meta: Any = None
    # The rest is set for new findings only.
    label: str = ""
    blame: str = ""  # for a layered backend: whether the adapter or the kernel under it is at fault
    repro: str = ""  # paths are relative to the run's folder
    report: str = ""
    command: str = ""
    plot: list[list[float]] = field(default_factory=list)  # [input, error in ULPs], for inexact unary ops
