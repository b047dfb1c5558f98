"""Rules for known differences: one rule for each cause, with a reason and a scope."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from difftest._data.arrays import DTYPES
from difftest._data.errors import UsageError, choose, unknown
from difftest._data.gists import masked
from difftest._data.outcomes import DEVICES, MODES, BackendInfo
from difftest._data.results import FAILING, KINDS, Result
from difftest._store.toml_files import line_of, parse_toml

_CHOICES = {
    "device": DEVICES,
    "mode": MODES,
    "dtype": DTYPES,
    "kind": KINDS,
    "verdict": (*FAILING, "unsupported"),
}
# These fields say where a rule applies. The others say what the difference looks like.
_PLACE = ("op", "backend", "spelling", "device", "mode", "processor", "dtype", "check", "sample", "edge")
_BOUNDS = ("max_error", "max_relative_error", "max_share")
_RULE_FIELDS = (
    "reason",
    "versions",
    "kind",
    "verdict",
    "message",
    "symptom",
    "input_range",
    *_BOUNDS,
    *_PLACE,
)


@dataclass(frozen=True)
class Rule:
    reason: str
    scope: dict[str, re.Pattern[str]]
    versions: dict[str, SpecifierSet]
    origin: str
    ops: tuple[str, ...]  # as they were written
    bounds: tuple[float, float]  # on the absolute and on the relative error
    max_share: float
    input_range: tuple[float, float] | None
    shipped: bool

    def allows(self, field: str, value: str) -> bool:
        return field not in self.scope or bool(self.scope[field].fullmatch(value))

    def applies_to(self, backend: str, info: BackendInfo) -> bool:
        versions = info.versions
        named = self.allows("backend", backend) or self.allows("backend", info.kind)
        in_range = all(
            name in versions and specifier.contains(versions[name], prereleases=True)
            for name, specifier in self.versions.items()
        )
        return named and in_range and self.allows("processor", info.processor)

    def reaches(self, result: Result) -> bool:
        fields = ("spelling", "device", "mode", "dtype", "sample", "edge")
        # A gradient that is unsupported with its call may be accepted as either.
        checks = [result.failed_check] if result.failing else [result.failed_check, result.check]
        return any(self.allows("check", check) for check in checks) and all(
            self.allows(field, getattr(result, field)) for field in fields
        )

    def explains(self, result: Result, kind: str | None) -> bool:
        same_kind = kind is None or self.allows("kind", kind)
        if not same_kind or (self.shipped and result.detail.get("own_code")):
            return False
        described = self.allows("verdict", result.verdict) and self.describes("message", result.message)
        return (
            described
            and self._bounds_hold(result, kind)
            and self._extent_holds(result, kind or result.verdict)
        )

    def accepts_uncompared(self, result: Result) -> bool:
        """Whether it excuses a user's kernel for a result that is unsupported or skipped."""
        return self.allows("verdict", "unsupported") and self.describes("message", result.message)

    def describes(self, field: str, text: str) -> bool:
        return self.allows(field, text) or self.allows(field, masked(text))

    def _extent_holds(self, result: Result, kind: str) -> bool:
        detail = result.detail
        symptoms = detail.get("symptoms", {}).get(kind) or [result.message]
        low, high = self.input_range or (-math.inf, math.inf)
        return (
            all(self.describes("symptom", symptom) for symptom in symptoms)
            and detail.get("shares", {}).get(kind, 1.0) <= self.max_share
            and all(low <= end <= high for end in detail.get("input_ranges", {}).get(kind, ()))
        )

    def _bounds_hold(self, result: Result, kind: str | None) -> bool:
        errors = result.detail.get("errors", {}).get(kind or "")
        if errors is None:
            # A kind without a size, such as `dtype`, is covered by a bounded rule only if the rule names it.
            return self.bounds == (math.inf, math.inf) or "kind" in self.scope
        return all(error <= bound for error, bound in zip(errors, self.bounds, strict=True))

    def misspellings(self, known_ops: Collection[str]) -> list[str]:
        """A warning for each of its ops that matches no op at all."""
        unknown_ops = [op for op in self.ops if not any(map(_pattern([op]).fullmatch, known_ops))]
        return [
            f"{self.origin}: this rule covers nothing for the {unknown('op', op, known_ops)}"
            for op in unknown_ops
        ]


def load_rules(
    paths: Iterable[Path], backends: Sequence[str], checks: Sequence[str], shipped: bool = False
) -> list[Rule]:
    choices = {**_CHOICES, "backend": backends, "check": checks}
    return [rule for path in paths for rule in _read(path, choices, shipped)]


def _read(path: Path, choices: Mapping[str, Sequence[str]], shipped: bool) -> list[Rule]:
    document, lines = parse_toml(path)
    entries = document.get("known", [])
    are_tables = isinstance(entries, list) and all(isinstance(table, dict) for table in entries)
    if document.keys() - {"known"} or not are_tables:
        line = line_of(r"\s*(?!\[\[\s*known\s*\]\])\[", lines)
        raise UsageError(f"{path}:{line}: the file holds only rules, each under a line [[known]]")
    rules, start = [], 0
    for entry in entries:
        start = line_of(r"\s*\[\[\s*known\s*\]\]", lines, start + 1)
        fields: dict[str, Any] = {}
        for name, value in entry.items():
            try:
                fields[name.replace("-", "_")] = _field(name.replace("-", "_"), value, choices.get(name, ()))
            except UsageError as error:
                line = line_of(rf"\s*{re.escape(name)}\b", lines, start)
                raise UsageError(f"{path}:{line}: {error}") from None
        for name in {"reason", "op"} - fields.keys():
            raise UsageError(f"{path}:{start}: a rule needs {'a reason' if name == 'reason' else 'an op'}")
        fields.setdefault("verdict", re.compile("differ"))
        ops = tuple(op.strip() for op in ([entry["op"]] if isinstance(entry["op"], str) else entry["op"]))
        bounds = fields.pop(_BOUNDS[0], math.inf), fields.pop(_BOUNDS[1], math.inf)
        extent = fields.pop("max_share", 1.0), fields.pop("input_range", None)
        reason, versions = fields.pop("reason"), fields.pop("versions", {})
        rules.append(Rule(reason, fields, versions, f"{path}:{start}", ops, bounds, *extent, shipped))
    return rules


def _field(name: str, value: Any, choices: Sequence[str]) -> Any:
    if name not in _RULE_FIELDS:
        raise unknown("field", name, _RULE_FIELDS)
    if name == "reason":
        if not isinstance(value, str) or not value.strip():
            raise UsageError("reason says why the difference is there, as text")
        return " ".join(value.split())
    if name == "input_range":
        return _input_range(value)
    if name == "max_share" and not (type(value) in (int, float) and 0 <= value <= 1):
        raise UsageError("max_share is a number from 0 to 1, such as 0.25")
    if name in _BOUNDS:
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise UsageError(f"{name} is a number from 0, such as 1e-4")
        return value
    if name == "versions":
        try:
            return {package.strip().lower(): SpecifierSet(specifier) for package, specifier in value.items()}
        except (AttributeError, TypeError, InvalidSpecifier):
            raise UsageError(
                'versions is a table of specifiers, such as { mindspore = ">=2.7,<2.11" }'
            ) from None
    patterns = value if isinstance(value, list) else [value]
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise UsageError(f"{name} is a string or a list of strings")
    checked = [
        choose(name, pattern, choices) if choices and not set("*@") & set(pattern) else pattern.strip()
        for pattern in patterns
    ]
    return _pattern(checked)


def _input_range(value: Any) -> tuple[float, float]:
    if value == []:
        return math.inf, -math.inf
    is_pair = isinstance(value, list) and len(value) == 2 and all(type(end) in (int, float) for end in value)
    if not is_pair or not value[0] <= value[1]:
        raise UsageError("input_range is the least and the greatest input, such as [-1e-3, 1e-3]")
    return value[0], value[1]


def _pattern(globs: Iterable[str]) -> re.Pattern[str]:
    expression = "|".join(".*".join(map(re.escape, glob.split("*"))) for glob in globs)
    return re.compile(expression, re.DOTALL | re.IGNORECASE)
