"""A run's options, as run.json stores them. The layers that compare get only the few values that they need."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, TypeVar

from difftest._data.records import from_fields

if TYPE_CHECKING:
    # `difftest --help` reads this file, and must not wait for NumPy.
    from difftest._data.outcomes import Device, Mode

T = TypeVar("T")


class Trait(enum.Flag):
    """How an option bears on verdicts. One without the trait FREE may change them."""

    FREE = enum.auto()  # It changes no verdict, so a resumed run may set it anew.
    PER_SHARD = enum.auto()  # The shards of one run may differ in it, as they do in their paths.
    PATH = enum.auto()  # It names files, which are stored as absolute paths.
    FILTER = enum.auto()  # It lists what to compare, and an empty list means all that apply.
    REPEATED = enum.auto()  # The command that reruns one finding repeats it.
    SEALED = enum.auto()  # A manifest's seal covers it. Adding or moving one would break stored seals.


def _option(default: T, traits: Trait, off: str = "") -> T:
    """`off` is the command-line flag that switches the option off."""
    return field(default=default, metadata={"traits": traits, "off": off})


@dataclass(frozen=True)
class Options:
    selection: tuple[str, ...] = _option((), Trait.PER_SHARD)
    all: bool = _option(False, Trait.SEALED)
    backends: tuple[str, ...] = _option((), Trait.SEALED | Trait.FILTER)
    devices: tuple[Device, ...] = _option((), Trait.SEALED | Trait.FILTER)
    modes: tuple[Mode, ...] = _option((), Trait.SEALED | Trait.FILTER)
    checks: tuple[str, ...] = _option((), Trait.SEALED | Trait.FILTER)
    dtypes: tuple[str, ...] = _option((), Trait.SEALED | Trait.FILTER)
    reference: str = _option("", Trait.SEALED)
    # Whether the reference's other modes and devices are targets too.
    self_check: bool = _option(True, Trait.SEALED, off="no-self-check")
    seed: int = _option(0, Trait.SEALED | Trait.REPEATED)
    thorough: bool = _option(False, Trait.SEALED)
    # Whether cases get their deep samples, and calls their further derivatives.
    depth: bool = _option(True, Trait.SEALED, off="shallow")
    known: bool = _option(True, Trait.SEALED | Trait.REPEATED, off="no-known")
    known_files: tuple[str, ...] = _option((), Trait.PER_SHARD | Trait.PATH)
    cases: tuple[str, ...] = _option((), Trait.PER_SHARD | Trait.PATH)  # case files to load, not to select
    baseline: str = _option("", Trait.PER_SHARD | Trait.PATH)
    against: str = _option("", Trait.PER_SHARD | Trait.PATH)
    shard: str = _option("", Trait.PER_SHARD | Trait.SEALED)
    python: dict[str, str] = field(default_factory=dict, metadata={"traits": Trait.PER_SHARD})
    adapters: dict[str, str] = field(default_factory=dict)  # of the backends that the configuration names
    install: bool = _option(True, Trait.FREE, off="no-install")
    inductor: bool = _option(False, Trait.SEALED | Trait.REPEATED)
    tuned: bool = _option(True, Trait.REPEATED, off="framework-threads")
    batch: bool = _option(True, Trait.FREE, off="no-batch")
    # Whether the reference's and the referee's outcomes are kept for later runs.
    cache: bool = _option(True, Trait.FREE, off="no-cache")
    cache_gigabytes: float = _option(2.0, Trait.FREE)
    triage: bool = _option(True, Trait.FREE, off="no-triage")
    shrink_seconds: float = _option(2.0, Trait.FREE)
    timeout: float = _option(20.0, Trait.FREE | Trait.REPEATED)
    jobs: int = _option(0, Trait.FREE)
    workers_per_card: int = _option(0, Trait.FREE)  # 0 leaves the number to the device
    scheduler: str = _option("", Trait.FREE)
    verbose: bool = _option(False, Trait.FREE)
    out: str = _option("", Trait.FREE | Trait.PATH)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Options:
        values = {name: tuple(value) if type(value) is list else value for name, value in stored.items()}
        return from_fields(cls, {"depth": False, **values})  # The first release had no deep samples.

    def having(self, traits: Trait) -> dict[str, Any]:
        """The options that have any of the traits, by name."""
        chosen = (option for option in fields(self) if option.metadata.get("traits", Trait(0)) & traits)
        return {option.name: getattr(self, option.name) for option in chosen}

    def lacking(self, traits: Trait) -> dict[str, Any]:
        """The options that have none of the traits, by name."""
        left_out = self.having(traits)
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def for_found_calls(self) -> Options:
        """The options under which a later run takes up the calls of this run's findings."""
        return replace(self, all=False, shard="", out="", cases=self.case_files)

    @property
    def shard_numbers(self) -> tuple[int, int]:
        """The shard's index, counted from zero, and the number of shards."""
        index, _, count = (self.shard or "1/1").partition("/")
        return int(index) - 1, int(count)

    @property
    def case_files(self) -> tuple[str, ...]:
        """Every case file that the run loads, whether or not its cases are selected."""
        return (*self.cases, *(name for name in self.selection if name.lower().endswith(".py")))

    def wants(self, field_name: str, value: str) -> bool:
        chosen = getattr(self, field_name)
        return not chosen or value in chosen


# For each option that is on by default, the flag that switches it off.
OFF_FLAGS = {option.name: option.metadata["off"] for option in fields(Options) if option.metadata.get("off")}
