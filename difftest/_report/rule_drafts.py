"""Rules that make a cause known, written for a user to edit. They cover its results, and little that is unlike them."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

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
# Two drafts that differ in only one of these sets of fields name no further place when they are joined.
# The first set counts as one field, since a sample has one edge and one dtype.
_JOINABLE = ({"sample", "edge", "dtype"}, {"check"})
_Parts = list[list[Result]]  # results that may share a rule, in a list for each edge, dtype and spelling


@dataclass
class _Draft:
    """One rule: its fields that match text, and the results from which its bounds are taken."""

    kind: str
    fields: dict[str, set[str]]
    parts: _Parts

    @property
    def results(self) -> list[Result]:
        return [result for part in self.parts for result in part]


def drafts(run: StoredRun, causes: Sequence[Cause]) -> Iterator[str]:
    """The text of each cause's rules."""
    places: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in run.results():
        if result.failing:
            for kind in result.failure.kinds or [result.verdict]:
                places[result.op, result.backend, result.failed_check, kind].append(result)
    for cause in causes:
        findings, drafted = set(cause.findings), []
        for (*_, kind), results in sorted(places.items()):
            own = [result for result in results if result.finding in findings]
            for parts in _by_error(own, kind):
                fields = _scope(list(itertools.chain(*parts)), kind, is_shared=len(own) < len(results))
                drafted.append(_Draft(kind, fields, parts))
        for varying in _JOINABLE:
            drafted = _joined(drafted, varying)
        rules = (_text(draft, cause, run) for draft in drafted)
        yield f"# {one_line(cause.id)}: {cause.class_name}\n" + "\n".join(rules)


def _text(draft: _Draft, cause: Cause, run: StoredRun) -> str:
    reason = " ".join(filter(None, [cause.title + ".", cause.deliberate]))
    fields = (_assignment(name, values) for name, values in {"reason": {reason}, **draft.fields}.items())
    versions = _versions(run.info.backends.get(draft.results[0].backend, BackendInfo()))
    return "\n".join(["[[known]]", *fields, *_bounds(draft.results, draft.kind), *versions]) + "\n"


def _joined(drafted: Iterable[_Draft], varying: set[str]) -> list[_Draft]:
    kept: list[_Draft] = []
    for draft in drafted:
        if other := next((other for other in kept if _can_join(draft, other, varying)), None):
            other.fields = {name: values | draft.fields[name] for name, values in other.fields.items()}
            other.parts += draft.parts
        else:
            kept.append(draft)
    return kept


def _can_join(first: _Draft, second: _Draft, varying: set[str]) -> bool:
    """Whether one rule for both would cover only places, symptoms, inputs and sizes of error that were seen."""
    names, kind = first.fields.keys(), first.kind
    differing = {name for name in names if first.fields[name] != second.fields.get(name)}
    if names != second.fields.keys() or not differing <= varying:
        return False
    # Without its samples, a rule covers every sample that has one of its edges and one of its dtypes.
    if "sample" in varying - names:
        return False
    ranges = [_input_range(draft.results, kind) for draft in (first, second)]
    if ranges.count(None) == 1 or _input_range(first.results + second.results, kind) not in ranges:
        return False
    parts = first.parts + second.parts
    return _are_alike([_share(part, kind), *_worst(part, kind)] for part in parts)


def _by_error(results: Sequence[Result], kind: str) -> list[_Parts]:
    """Splits the results, so that the error in one dtype or on one edge does not excuse a much smaller one in another."""
    groups: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in results:
        edge = result.edge if kind in result.detail.get("errors", {}) else ""
        groups[edge, result.dtype, result.spelling].append(result)
    joined: dict[tuple[str, ...], list[_Parts]] = defaultdict(list)
    for (edge, *_), group in sorted(groups.items()):
        others = joined[edge, *(_symptoms(group, kind) if _worst(group, kind) else [])]
        near = (other for other in others if _are_alike(_worst(part, kind) for part in (group, *other)))
        if alike := next(near, None):
            alike.append(group)
        else:
            others.append([group])
    return [alike for others in joined.values() for alike in others]


def _are_alike(sizes: Iterable[list[float]]) -> bool:
    """Whether the lists are close in each position. A size that one of them lacks counts as infinite."""
    columns = itertools.zip_longest(*sizes, fillvalue=math.inf)
    return all(max(column) <= _ALIKE * min(column) for column in columns)


def _worst(results: Iterable[Result], kind: str) -> list[float]:
    """The largest absolute and relative error, or nothing for a kind that has no size."""
    pairs = filter(None, (result.detail.get("errors", {}).get(kind) for result in results))
    return [max(errors) for errors in zip(*pairs, strict=True)]


def _share(results: Iterable[Result], kind: str) -> float:
    """The largest share of an array's elements that differs."""
    return max(result.detail.get("shares", {}).get(kind, 1.0) for result in results)


def _input_range(results: Iterable[Result], kind: str) -> list[float] | None:
    """The least and the greatest finite input, with slack. It is empty if none is finite, and None if that is not known."""
    ranges = [result.detail.get("input_ranges", {}).get(kind) for result in results]
    ends = [end for given in ranges for end in given or ()]
    widened = sorted(end * factor for end in ends for factor in (_INPUT_SLACK, 1 / _INPUT_SLACK))
    return None if None in ranges else widened[:1] + widened[-1:]


def _symptoms(results: Iterable[Result], kind: str) -> list[str]:
    texts = set()
    for result in results:
        is_literal = kind in _LITERAL_KINDS or kind in result.detail.get("errors", {})
        texts |= {
            text if is_literal else masked(text) for text in result.detail.get("symptoms", {}).get(kind, ())
        }
    return sorted(texts)


def _scope(results: Sequence[Result], kind: str, is_shared: bool) -> dict[str, set[str]]:
    """The fields that match text. With `is_shared`, another cause has results of this op, backend, check and kind."""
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
    # A call without tensors has no dtype, and a rule cannot name that.
    if "" in fields["dtype"]:
        del fields["dtype"]
    return fields


def _assignment(name: str, texts: Iterable[str]) -> str:
    values = [_string(text) for text in sorted(texts)]
    line = f"{name} = {values[0]}" if len(values) == 1 else f"{name} = [{', '.join(values)}]"
    if len(values) == 1 or len(line) <= 110:
        return line
    return "\n".join([f"{name} = [", *(f"    {value}," for value in values), "]"])


def _bounds(results: Sequence[Result], kind: str) -> Iterator[str]:
    for name, error in zip(("max_error", "max_relative_error"), _worst(results, kind), strict=False):
        if math.isfinite(_ERROR_SLACK * error):
            yield f"{name} = {_ERROR_SLACK * error:.1e}"
    if (share := _ERROR_SLACK * _share(results, kind)) < 1:
        yield f"max_share = {share:.2g}"
    if (ends := _input_range(results, kind)) is not None:
        yield f"input_range = [{', '.join(f'{end:.1e}' for end in ends)}]"


def _versions(backend: BackendInfo) -> list[str]:
    """The line that ends a rule at the framework's present release, so that the next one is judged afresh."""
    try:
        package, version = next(iter(backend.versions.items()))
        return [f'versions = {{ {_string(package)} = "<={Version(version).public}" }}']
    except (StopIteration, InvalidVersion):
        return []


def _string(text: str) -> str:
    # TOML reads JSON's strings. A character that neither can hold is matched by a wildcard.
    characters = (character if printable(character) == character else "*" for character in text)
    return json.dumps("".join(characters), ensure_ascii=False)
