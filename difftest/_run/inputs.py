"""Digests of what a run's verdicts rest on, so that a run is not resumed on other inputs than it began with."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from difftest._data.errors import UsageError
from difftest._data.manifests import RunInfo
from difftest._data.options import Options
from difftest._plan.plan import Plan
from difftest._plan.selection import Selection
from difftest._store.rules import Rule
from difftest._store.run_reader import StoredRun
from difftest._store.seals import seal_of_file

TENSORS = "tensors in the call files"


def input_digests(options: Options, plan: Plan, rules: Sequence[Rule]) -> dict[str, str]:
    """A digest of each input, by what an error message calls it."""
    found = digests_of_judging(options, rules)
    found["case files"] = _digest(seal_of_file(Path(file)) for file in options.cases)
    if isinstance(plan, Selection):
        found |= {TENSORS: plan.file_contents, "samples": _digest(plan.own_samples())}
    return found


def digests_of_judging(options: Options, rules: Sequence[Rule]) -> dict[str, str]:
    found = {"known-difference rules": _digest(map(_what_decides, rules))}
    # A run whose --out is its own baseline overwrites those results, so a resumed run could never match them.
    if options.baseline and options.baseline != options.out:
        found["baseline's results"] = seal_of_file(Path(options.baseline, "results.jsonl"))
    return found


def check_unchanged(resumed: StoredRun, now: RunInfo) -> None:
    changed = ["inputs"] * (resumed.info.digest != now.digest)
    changed += [name for name, digest in resumed.info.inputs.items() if now.inputs.get(name) != digest]
    if changed:
        raise UsageError(
            f"the {changed[0]} of the run in {resumed.folder} have changed, so it cannot be resumed"
        )


def _what_decides(rule: Rule) -> tuple[object, ...]:
    """The rule without its line and its reason, on which no verdict rests."""
    scope = [(name, regex.pattern) for name, regex in rule.scope.items()]
    versions = {name: str(specifier) for name, specifier in rule.versions.items()}
    return scope, versions, rule.bounds, rule.max_share, rule.input_range


def _digest(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(repr(part).encode())
    return digest.hexdigest()[:16]
