"""Known differences: one rule for each cause, with a reason and a scope."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from difftest._data.arrays import DTYPES
from difftest._data.errors import UsageError, choose, read_text, unknown
from difftest._data.outcomes import CHECKS, DEVICES, MODES
from difftest._data.results import FAILING, KINDS, Result

_CHOICES = {
    "device": DEVICES,
    "mode": MODES,
    "dtype": DTYPES,
    "check": CHECKS,
    "kind": KINDS,
    "verdict": FAILING,
}
# Where the rule applies, as against what the difference looks like.
_PLACE = ("op", "backend", "spelling", "device", "mode", "processor", "dtype", "check", "sample", "edge")
_FIELDS = ("reason", "versions", "kind", "verdict", "message", *_PLACE)


@dataclass(frozen=True)
class Rule:
    reason: str
    scope: dict[str, re.Pattern[str]]
    versions: dict[str, SpecifierSet]
    origin: str

    def allows(self, field: str, value: str) -> bool:
        return field not in self.scope or bool(self.scope[field].fullmatch(value))

    def applies_to(self, backend: str, described: Mapping[str, Any]) -> bool:
        versions = described["versions"]
        return (
            (self.allows("backend", backend) or self.allows("backend", described["kind"]))
            and self.allows("processor", described["processor"])
            and all(
                name in versions and wanted.contains(versions[name], prereleases=True)
                for name, wanted in self.versions.items()
            )
        )

    def reaches(self, result: Result) -> bool:
        fields = ("spelling", "device", "mode", "dtype", "check", "sample", "edge")
        return all(self.allows(field, getattr(result, field)) for field in fields)

    def explains(self, result: Result, kind: str | None) -> bool:
        same_kind = kind is None or self.allows("kind", kind)
        return same_kind and self.allows("verdict", result.verdict) and self.allows("message", result.message)


class Known:
    """Marks results as known, and remembers which rules were put to the test."""

    def __init__(self, rules: list[Rule], backends: Mapping[str, Mapping[str, Any]]) -> None:
        self.rules = rules
        self.tested: set[str] = set()
        self.used: set[str] = set()

        @cache
        def candidates(op: str, backend: str) -> list[Rule]:
            return [
                rule
                for rule in rules
                if rule.allows("op", op) and rule.applies_to(backend, backends[backend])
            ]

        self._candidates = candidates

    def mark(self, result: Result) -> Result:
        if not result.failing and (result.verdict != "agree" or result.rejected):
            return result
        reaching = [rule for rule in self._candidates(result.op, result.backend) if rule.reaches(result)]
        if not result.failing:
            # A rule for one message says nothing of the calls that never gave it.
            self.tested.update(rule.origin for rule in reaching if "message" not in rule.scope)
            return result
        kinds: list[str | None] = [*result.kinds] or [None]
        explaining = [[rule for rule in reaching if rule.explains(result, kind)] for kind in kinds]
        self.used.update(rule.origin for rules in explaining for rule in rules)
        # Every kind must be known, so that a known wrong dtype cannot hide a new wrong value.
        return replace(result, known=True, reason=explaining[0][0].reason) if all(explaining) else result

    def stale(self) -> list[Rule]:
        return [rule for rule in self.rules if rule.origin in self.tested - self.used]


def load_rules(paths: Iterable[Path], backends: Iterable[str]) -> list[Rule]:
    names = list(backends)
    return [rule for path in paths for rule in _read(path, names)]


def parse_toml(path: Path) -> tuple[dict[str, Any], list[str]]:
    text = read_text(path)
    try:
        return tomllib.loads(text), text.splitlines()
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        raise UsageError(f"{path}:{line[1] if line else len(text.splitlines())}: {error}") from None
    except RecursionError:
        raise UsageError(f"{path}:1: the file is nested too deeply") from None


def line_of(pattern: str, lines: list[str], start: int = 1) -> int:
    """tomllib keeps no positions, so the line is looked up again."""
    matches = (number for number, line in enumerate(lines, 1) if number >= start and re.match(pattern, line))
    return next(matches, start)


def _read(path: Path, backends: list[str]) -> list[Rule]:
    document, lines = parse_toml(path)
    entries = document.get("known", [])
    if (
        document.keys() - {"known"}
        or not isinstance(entries, list)
        or not all(isinstance(each, dict) for each in entries)
    ):
        line = line_of(r"\s*(?!\[\[\s*known\s*\]\])\[", lines)
        raise UsageError(f"{path}:{line}: the file holds only rules, each under a line [[known]]")
    rules, start = [], 0
    for entry in entries:
        start = line_of(r"\s*\[\[\s*known\s*\]\]", lines, start + 1)
        fields: dict[str, Any] = {}
        for name, value in entry.items():
            try:
                fields[name] = _field(name, value, backends)
            except UsageError as error:
                line = line_of(rf"\s*{re.escape(name)}\b", lines, start)
                raise UsageError(f"{path}:{line}: {error}") from None
        for name in {"reason", "op"} - fields.keys():
            raise UsageError(f"{path}:{start}: a rule needs {'a reason' if name == 'reason' else 'an op'}")
        fields.setdefault("verdict", re.compile("differ"))
        rules.append(Rule(fields.pop("reason"), fields, fields.pop("versions", {}), f"{path}:{start}"))
    return rules


def _field(name: str, value: Any, backends: list[str]) -> Any:
    if name not in _FIELDS:
        raise unknown("field", name, _FIELDS)
    if name == "reason":
        if not isinstance(value, str) or not value.strip():
            raise UsageError("reason says why the difference is there, as text")
        return " ".join(value.split())
    if name == "versions":
        try:
            return {package.strip().lower(): SpecifierSet(wanted) for package, wanted in value.items()}
        except (AttributeError, TypeError, InvalidSpecifier):
            raise UsageError(
                'versions is a table of specifiers, such as { mindspore = ">=2.7,<2.11" }'
            ) from None
    patterns = value if isinstance(value, list) else [value]
    if not patterns or not all(isinstance(each, str) for each in patterns):
        raise UsageError(f"{name} is a string or a list of strings")
    choices = backends if name == "backend" else _CHOICES.get(name)
    checked = [
        choose(name, each, choices) if choices and not set("*@") & set(each) else each.strip()
        for each in patterns
    ]
    expression = "|".join(".*".join(map(re.escape, each.split("*"))) for each in checked)
    return re.compile(expression, re.DOTALL | re.IGNORECASE)
