"""An entry of times.json, and what its interval says of the limit."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Literal

import numpy as np

from difftest._data.records import from_fields
from difftest._store.ledger import Ledger
from difftest._store.ownership import TIMES, is_of_its_run
from difftest._store.run_reader import StoredRun

CONFIDENCE = 0.99
NOISY = 1.25  # an interval whose ends are further apart than this is too wide to be of use
_TRIMMED = 0.2  # of the pairs, at each end
PASSES = {"output": "forward", "grad": "forward and backward"}

Standing = Literal["within", "over", "undecided", "too noisy", ""]


@dataclass(frozen=True)
class Timing:
    op: str
    sample: str
    spelling: str
    target: str  # such as "ms-cpu-eager"
    reference: str
    check: str
    dtype: str
    shapes: list[list[int]]
    threads: int
    # The seconds that one call took. Each entry is from a fresh worker, and the two lists pair up.
    seconds: list[float]
    reference_seconds: list[float]
    ratio: float
    interval: list[float]
    at_most: float | None

    @property
    def standing(self) -> Standing:
        (low, high), limit = self.interval, self.at_most
        if limit is not None and not low <= limit < high:
            return "over" if low > limit else "within"
        return "too noisy" if high > low * NOISY else "" if limit is None else "undecided"

    @property
    def elements(self) -> int:
        return max(map(math.prod, self.shapes), default=0)

    @property
    def inputs(self) -> str:
        return ", ".join(str(tuple(shape)) for shape in self.shapes)


def ratio_with_interval(ratios: Sequence[float]) -> tuple[float, list[float]]:
    """Their trimmed geometric mean, and its interval. A bootstrap of so few values would be too narrow."""
    from scipy.stats import mstats

    # About one MindSpore process in ten is many times slower than the others, for as long as it lives.
    low, high = np.exp(
        mstats.trimmed_mean_ci(np.log(ratios), limits=(_TRIMMED, _TRIMMED), alpha=1 - CONFIDENCE)
    )
    return math.sqrt(low * high), [float(low), float(high)]


def read_timings(run: StoredRun) -> list[Timing]:
    """There are none unless `difftest time` made the run."""
    is_ours = is_of_its_run(run.folder / TIMES)
    return run.records(TIMES, partial(from_fields, Timing)) if is_ours else []


def write_timings(ledger: Ledger, timings: Iterable[Timing]) -> None:
    ledger.write_list(TIMES, (asdict(timing) | {"standing": timing.standing} for timing in timings))
