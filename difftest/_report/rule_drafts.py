"""Rules that make a cause known, written for a user to edit. They cover its results, and no other cause's."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from packaging.version import InvalidVersion, Version

from difftest._checks.comparison import message_glob
from difftest._data.causes import Cause
from difftest._data.outcomes import BackendInfo
from difftest._data.results import ERROR_KINDS, Result
from difftest._report.text import one_line, printable
from difftest._store.run_reader import StoredRun

_Scope = dict[str, tuple[str, ...]]
_SLACK = 2  # another seed gives other errors, so a bound is this many times the largest that was seen


def drafts(run: StoredRun, causes: Sequence[Cause]) -> Iterator[str]:
    """The text of each cause's rules."""
    places: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in run.results():
        if result.failing:
            places[result.backend, result.failed_check, result.verdict, result.op].append(result)
    for cause in causes:
        # Ops whose rules would be alike but for the op share one.
        alike: dict[tuple[tuple[str, tuple[str, ...]], ...], list[Result]] = defaultdict(list)
        findings = set(cause.findings)
        for results in places.values():
            if own := [each for each in results if each.finding in findings]:
                others = [each for each in results if each.finding not in findings]
                alike[tuple(_scope(own, others).items())] += own
        rules = (_rule(cause, dict(scope), results, run) for scope, results in alike.items())
        yield f"# {one_line(cause.id)}: {cause.class_name}\n" + "\n".join(rules)


def _fields(result: Result) -> _Scope:
    named = {name: (getattr(result, name),) for name in ("backend", "device", "mode", "dtype", "edge")}
    told = (message_glob(result.message),) if result.kind in ERROR_KINDS else ("*",)
    what = {"verdict": (result.verdict,), "kind": tuple(result.kinds or filter(None, [result.kind]))}
    return {**named, "check": (result.failed_check,), **what, "message": told}


def _scope(own: Sequence[Result], others: Sequence[Result]) -> _Scope:
    """It names the spellings and the samples only where it would otherwise cover a result of another cause."""
    fields = list(map(_fields, own))
    scope = {name: tuple(sorted({value for each in fields for value in each[name]})) for name in fields[0]}

    def covers(other: Result) -> bool:
        given = {**_fields(other), "spelling": (other.spelling,), "sample": (other.sample,)}
        return all("*" in values or {*given[name]} <= {*values} for name, values in scope.items())

    for name in ("sample", "spelling"):
        if any(map(covers, others)):
            scope[name] = tuple(sorted({getattr(each, name) for each in own}))
    # A call without tensors has no dtype, and a rule cannot name that.
    left_open = {"message": "*", "dtype": "", "verdict": "differ"}
    return {name: values for name, values in scope.items() if values and left_open.get(name) not in values}


def _rule(cause: Cause, scope: _Scope, results: Sequence[Result], run: StoredRun) -> str:
    fields = {"op": tuple(sorted({each.op for each in results})), **scope}
    lines = [
        "[[known]]",
        f"reason = {_string(' '.join(filter(None, [cause.title + '.', cause.deliberate])))}",
    ]
    for name, values in fields.items():
        listed = ", ".join(map(_string, values))
        lines.append(f"{name} = {listed if len(values) == 1 else f'[{listed}]'}")
    if cause.harm == "imprecision":
        lines += _bound(results)
    lines += _versions(run.info.backends.get(results[0].backend, BackendInfo()))
    return "\n".join(lines) + "\n"


def _bound(results: Sequence[Result]) -> list[str]:
    errors = [pair for each in results for pair in each.detail.get("errors", {}).values()]
    if not errors:
        return []
    absolute, relative = (_SLACK * max(each) for each in zip(*errors, strict=True))
    name, bound = ("max_relative_error", relative) if relative < 1 else ("max_error", absolute)
    return [f"{name} = {bound:.1e}"] if math.isfinite(bound) else []


def _versions(backend: BackendInfo) -> list[str]:
    """The next release of the framework is judged afresh."""
    try:
        package, version = next(iter(backend.versions.items()))
        return [f'versions = {{ {_string(package)} = "<={Version(version).public}" }}']
    except (StopIteration, InvalidVersion):
        return []


def _string(text: str) -> str:
    # TOML reads JSON's strings. A character that neither can hold is matched by a wildcard.
    return json.dumps("".join(each if printable(each) == each else "*" for each in text), ensure_ascii=False)
