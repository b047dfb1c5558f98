"""What a bisection learns: how one check of one call has fared over a framework's releases."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

Trend = Literal["regressed", "mixed", "fixed", "always", "never"]
TRENDS: tuple[Trend, ...] = get_args(Trend)  # in the order in which reports list them


class HistoryKey(NamedTuple):
    """What identifies a result on every release."""

    unit: str
    op: str
    sample: str
    device: str
    mode: str
    check: str
    spelling: int


class ReleaseResult(NamedTuple):
    """What one release gave."""

    state: str
    spelling: str = ""
    message: str = ""
    finding: str = ""


@dataclass(frozen=True)
class History:
    """An entry of bisect.json, which lists regressions first and the gravest of them first."""

    op: str
    sample: str
    check: str
    history: Trend
    last_good: str | None = None  # this and the next bound the latest change from good to bad
    first_bad: str | None = None
    last_bad: str | None = None  # this and the next bound the latest change from bad to good
    first_good: str | None = None
    run: list[str] = field(default_factory=list)  # the releases that were really run, oldest first
    states: dict[str, str] = field(default_factory=dict)  # what each of those gave
    unstable: bool = False  # one release gave two answers, so no release is named
    backend: str = ""
    device: str = "cpu"
    mode: str = "eager"
    spelling: str = ""
    kind: str = ""  # this and the message are of the latest failure
    message: str = ""
    summary: str = ""  # all of the above in words, such as "since 2.9.0; 2.8.0 is right"
    finding: str = ""  # in the run on the newest release

    @property
    def is_regression(self) -> bool:
        """Whether an earlier release was right and the newest is not, whatever came before."""
        if self.history == "mixed" and self.first_bad and self.first_good:
            return self.run.index(self.first_bad) > self.run.index(self.first_good)
        return self.history == "regressed"
