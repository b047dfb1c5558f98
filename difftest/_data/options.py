"""A run's options, as run.json stores them. The fronts and `_run` read them, and hand each part what it needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from difftest._data.outcomes import Device, Mode
from difftest._data.records import from_fields


@dataclass(frozen=True)
class Options:
    """An empty list of devices, modes, checks or dtypes means all that apply."""

    selection: tuple[str, ...] = ()
    all: bool = False
    backends: tuple[str, ...] = ()
    devices: tuple[Device, ...] = ()
    modes: tuple[Mode, ...] = ()
    checks: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    reference: str = ""
    self_check: bool = True  # whether the reference's other modes and devices are targets too
    seed: int = 0
    thorough: bool = False
    depth: bool = True  # whether cases get their deep samples, and calls their further derivatives
    known: bool = True
    known_files: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()  # case files that are loaded, not selected
    baseline: str = ""
    against: str = ""
    shard: str = ""
    python: dict[str, str] = field(default_factory=dict)
    adapters: dict[str, str] = field(default_factory=dict)  # of the backends that the configuration names
    install: bool = True
    inductor: bool = False
    tuned: bool = True
    batch: bool = True
    cache: bool = True  # whether the reference's and the referee's outcomes are kept for later runs
    cache_gigabytes: float = 2.0
    triage: bool = True
    shrink_seconds: float = 2.0
    timeout: float = 20.0
    jobs: int = 0
    workers_per_card: int = 0  # without it, as many as suit the device
    scheduler: str = ""
    verbose: bool = False
    out: str = ""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Options:
        stored = {"depth": False, **stored}  # Run format 1 has no deep samples.
        return from_fields(
            cls, {name: tuple(each) if type(each) is list else each for name, each in stored.items()}
        )

    @property
    def shard_numbers(self) -> tuple[int, int]:
        """The shard's index, counted from zero, and the number of shards."""
        index, _, count = (self.shard or "1/1").partition("/")
        return int(index) - 1, int(count)

    @property
    def case_files(self) -> tuple[str, ...]:
        """Every case file that the run loads, whether or not its cases are selected."""
        return (*self.cases, *(each for each in self.selection if each.lower().endswith(".py")))

    def wants(self, field_name: str, value: str) -> bool:
        chosen = getattr(self, field_name)
        return not chosen or value in chosen
