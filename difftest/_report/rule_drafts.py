"""Rules that make a cause known, written for a user to edit. They cover its results, and little that is unlike them."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from packaging.version import InvalidVersion, Version

from difftest._data.causes import Cause
from difftest._data.gists import masked
from difftest._data.outcomes import BackendInfo
from difftest._data.results import ERROR_KINDS, Result
from difftest._report.text import one_line, printable
from difftest._store.call_names import is_line_number
from difftest._store.run_reader import StoredRun

# Another seed gives other inputs and errors, so a bound is this many times the largest that was seen.
_ERROR_SLACK, _INPUT_SLACK = 2, 4
_ALIKE = 10  # results share a rule only if their errors are within this factor of each other
# For these kinds the numbers and dtypes in a symptom are the difference itself.
_LITERAL_KINDS = ("dtype", "shape", "structure", "capture", "missing")


def drafts(run: StoredRun, causes: Sequence[Cause]) -> Iterator[str]:
    """The text of each cause's rules."""
    places: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in run.results():
        if result.failing:
            for kind in result.failure.kinds or [result.verdict]:
                places[result.op, result.backend, result.failed_check, kind].append(result)
    for cause in causes:
        findings, rules = set(cause.findings), []
        for (_, backend, _, kind), results in sorted(places.items()):
            own = [result for result in results if result.finding in findings]
            versions = _versions(run.info.backends.get(backend, BackendInfo()))
            for alike in _by_error(own, kind):
                scope = _scope(alike, kind, is_shared=len(own) < len(results))
                lines = ["[[known]]", _reason(cause), *scope, *_bounds(alike, kind), *versions]
                rules.append("\n".join(lines) + "\n")
        yield f"# {one_line(cause.id)}: {cause.class_name}\n" + "\n".join(rules)


def _by_error(results: Sequence[Result], kind: str) -> list[list[Result]]:
    """Splits the results, so that the error in one dtype or on one edge does not excuse as much in another."""
    groups: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in results:
        edge = result.edge if kind in result.detail.get("errors", {}) else ""
        groups[edge, result.dtype, result.spelling].append(result)
    joined: dict[tuple[object, ...], list[list[Result]]] = defaultdict(list)
    for (edge, *_), group in sorted(groups.items()):
        worst, shown = _worst(group, kind), _symptoms(group, kind) if _worst(group, kind) else []
        others = joined[edge, *shown]
        near = (other for other in others if all(map(_are_alike, worst, _worst(other, kind))))
        if home := next(near, None):
            home += group
        else:
            others.append(group)
    return [group for others in joined.values() for group in others]


def _are_alike(first: float, second: float) -> bool:
    return max(first, second) <= _ALIKE * min(first, second)


def _worst(results: Iterable[Result], kind: str) -> list[float]:
    """The largest absolute and relative error, or nothing for a kind that has no size."""
    pairs = filter(None, (result.detail.get("errors", {}).get(kind) for result in results))
    return [max(errors) for errors in zip(*pairs, strict=True)]


def _symptoms(results: Iterable[Result], kind: str) -> list[str]:
    texts = set()
    for result in results:
        is_literal = kind in _LITERAL_KINDS or kind in result.detail.get("errors", {})
        texts |= {
            text if is_literal else masked(text) for text in result.detail.get("symptoms", {}).get(kind, ())
        }
    return sorted(texts)


def _reason(cause: Cause) -> str:
    return f"reason = {_string(' '.join(filter(None, [cause.title + '.', cause.deliberate])))}"


def _scope(results: Sequence[Result], kind: str, is_shared: bool) -> Iterator[str]:
    """With `is_shared`, another cause has results of this op, backend, check and kind."""
    first, symptoms = results[0], _symptoms(results, kind)
    names = ["op", "backend", "spelling", "device", "mode", "dtype", "edge"]
    # The number of a line changes when its file is edited, and says nothing of the call there.
    if is_shared or not any(is_line_number(result.sample) for result in results):
        names.append("sample")
    fields = {name: {getattr(result, name) for result in results} for name in names}
    fields |= {"check": {first.failed_check}, "kind" if first.verdict == "differ" else "verdict": {kind}}
    if symptoms:
        errors = (result.message for result in results if kind not in result.detail.get("symptoms", {}))
        fields["symptom"] = {*symptoms, *map(masked, errors)}
    elif kind in (*ERROR_KINDS, "default", "crash"):
        fields["message"] = {masked(result.message) for result in results}
    for name, values in fields.items():
        # A call without tensors has no dtype, and a rule cannot name that.
        if name != "dtype" or "" not in values:
            yield _assignment(name, [_string(value) for value in sorted(values)])


def _assignment(name: str, values: Sequence[str]) -> str:
    line = f"{name} = {values[0]}" if len(values) == 1 else f"{name} = [{', '.join(values)}]"
    if len(values) == 1 or len(line) <= 110:
        return line
    return "\n".join([f"{name} = [", *(f"    {value}," for value in values), "]"])


def _bounds(results: Sequence[Result], kind: str) -> Iterator[str]:
    for name, error in zip(("max_error", "max_relative_error"), _worst(results, kind), strict=False):
        if math.isfinite(_ERROR_SLACK * error):
            yield f"{name} = {_ERROR_SLACK * error:.1e}"
    share = _ERROR_SLACK * max(result.detail.get("shares", {}).get(kind, 1.0) for result in results)
    if share < 1:
        yield f"max_share = {share:.2g}"
    ranges = [result.detail.get("input_ranges", {}).get(kind) for result in results]
    if None not in ranges:
        ends = [end for given in ranges for end in given or ()]
        widened = [end * factor for end in ends for factor in (_INPUT_SLACK, 1 / _INPUT_SLACK)]
        yield f"input_range = [{min(widened):.1e}, {max(widened):.1e}]" if ends else "input_range = []"


def _versions(backend: BackendInfo) -> list[str]:
    """The next release of the framework is judged afresh."""
    try:
        package, version = next(iter(backend.versions.items()))
        return [f'versions = {{ {_string(package)} = "<={Version(version).public}" }}']
    except (StopIteration, InvalidVersion):
        return []


def _string(text: str) -> str:
    # TOML reads JSON's strings. A character that neither can hold is matched by a wildcard.
    characters = (character if printable(character) == character else "*" for character in text)
    return json.dumps("".join(characters), ensure_ascii=False)
