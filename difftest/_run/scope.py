"""What a run's options select: its calls, its devices, its rules and its baseline."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from difftest._checks import check_names, checks
from difftest._checks.directional import Directional
from difftest._data.case import Case
from difftest._data.options import Options
from difftest._data.outcomes import BackendInfo, Device
from difftest._plan.catalogue import Catalogue, shipped_rule_files
from difftest._plan.selection import Sampling, Selection
from difftest._store.baseline import Baseline
from difftest._store.rules import Rule, load_rules
from difftest._store.run_reader import StoredRun
from difftest._workers.backends import entry_points


def selection_for(options: Options, cases: Iterable[Case] = (), quick: bool = False) -> Selection:
    derived = tuple(check.samples for check in checks().values())
    further = options.depth or any(isinstance(checks()[name], Directional) for name in options.checks)
    sampling = Sampling(
        options.seed, options.thorough, options.dtypes, options.shard_numbers, derived, options.depth, further
    )
    return Selection([*cases, *options.selection], sampling, options.cases, options.all, quick)


def rules_for(options: Options) -> list[Rule]:
    if not options.known:
        return []
    return [*_shipped_rules("known"), *load_rule_files(map(Path, options.known_files), options)]


def load_rule_files(paths: Iterable[Path], options: Options) -> list[Rule]:
    return load_rules(paths, [*entry_points(), *options.adapters], check_names())


def deliberate_rules() -> list[Rule]:
    """Rules for differences that a framework intends. A cause that matches one is a porting hazard, but stays new."""
    return _shipped_rules("deliberate")


def _shipped_rules(folder: Literal["known", "deliberate"]) -> list[Rule]:
    return load_rules(shipped_rule_files(folder), list(entry_points()), check_names(), shipped=True)


def rule_warnings(rules: Iterable[Rule], catalogue: Catalogue) -> list[str]:
    known_ops = set(catalogue.names())
    suspects = (rule for rule in rules if not known_ops.issuperset(rule.ops))
    return [warning for rule in suspects for warning in rule.misspellings(known_ops)]


def baseline_for(options: Options) -> Baseline | None:
    return Baseline(StoredRun.open_unchecked(Path(options.baseline))) if options.baseline else None


def chosen_devices(
    options: Options, described: Mapping[str, BackendInfo], problems: list[str]
) -> dict[str, list[Device]]:
    """The devices to run each backend on. A requested one that a backend under test lacks is added to `problems`."""
    for device in options.devices:
        lacking = [name for name, backend in described.items() if device not in backend.devices]
        if lacking and (lacking != [options.reference] or len(described) == 1):
            named = ", ".join(name + described[name].why_missing(device) for name in lacking)
            problems.append(f"the device {device} is not present for {named}; see `difftest doctor`")
    return {
        name: [device for device in backend.devices if options.wants("devices", device)]
        for name, backend in described.items()
    }
