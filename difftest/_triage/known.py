"""Tells known differences from new ones by the rules."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from difftest._data.outcomes import BackendInfo
from difftest._data.results import Result
from difftest._store.rules import Rule


def _can_go_stale(rule: Rule) -> bool:
    """Calls that pass say nothing of one message, nor of subnormal numbers, which only some of a framework's threads flush."""
    is_for_flushing = rule.allows("kind", "subnormal") and not rule.allows("kind", "value")
    return "message" not in rule.scope and not is_for_flushing


class Known:
    """Marks results as known, and records which rules applied to a result, to find those that are stale."""

    def __init__(self, rules: list[Rule], backends: Mapping[str, BackendInfo]) -> None:
        self.rules = rules
        self.tested: set[str] = set()
        self.used: set[str] = set()

        @cache
        def candidates(op: str, backend: str) -> list[Rule]:
            for_op = (rule for rule in rules if rule.allows("op", op))
            # A case's own reference may be at fault, and need not be one of the run's backends.
            info = backends.get(backend, BackendInfo())
            return [rule for rule in for_op if rule.applies_to(backend, info)]

        self._candidates = candidates

    def mark(self, result: Result) -> Result:
        is_left_out = result.verdict in ("unsupported", "skipped")
        if not (result.failing or result.compared or is_left_out):
            return result
        reaching = [rule for rule in self._candidates(result.op, result.backend) if rule.reaches(result)]
        if is_left_out:
            accepting = [rule for rule in reaching if rule.accepts_uncompared(result)]
            self.used.update(rule.origin for rule in accepting)
            return replace(result, required=False, reason=accepting[0].reason) if accepting else result
        if not result.failing:
            self.tested.update(rule.origin for rule in reaching if _can_go_stale(rule))
            return result
        kinds: list[str | None] = [*result.kinds] or [None]
        explaining = [[rule for rule in reaching if rule.explains(result, kind)] for kind in kinds]
        self.used.update(rule.origin for rules in explaining for rule in rules)
        # Every kind must be known, so that a known wrong dtype cannot hide a new wrong value.
        return replace(result, known=True, reason=explaining[0][0].reason) if all(explaining) else result

    def stale(self) -> list[Rule]:
        return [rule for rule in self.rules if rule.origin in self.tested - self.used]
