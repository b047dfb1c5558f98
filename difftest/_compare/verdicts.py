"""The verdict on one outcome."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from difftest._compare.gradients import compare_gradients, where_defined
from difftest._compare.outputs import BrokenReference, Mismatch, compare_inputs, compare_outputs
from difftest._compare.referee import Referee
from difftest._data.calls import Call
from difftest._data.case import Case, Raises
from difftest._data.outcomes import GRADIENT_CHECKS, Capture, Outcome
from difftest._data.results import KINDS
from difftest._data.trees import leaves


@dataclass(frozen=True)
class Side:
    """What one target did with a call."""

    backend: str  # the adapter's name
    unsupported_messages: Sequence[str]
    outcome: Outcome
    forward: Outcome | None = None  # for a gradient check, the outcome of the call itself

    @property
    def lacks_support(self) -> bool:
        return self.outcome.status == "unsupported" or self.outcome.matches(self.unsupported_messages)


@dataclass(frozen=True)
class Judgement:
    verdict: str
    message: str = ""
    mismatches: list[Mismatch] = field(default_factory=list)  # gravest first
    rejected: bool = False
    note: str = ""

    @property
    def kind(self) -> str | None:
        return self.mismatches[0].reported_kind if self.mismatches else None

    @property
    def kinds(self) -> list[str]:
        return list(dict.fromkeys(each.reported_kind for each in self.mismatches))


def differ(mismatches: list[Mismatch]) -> Judgement:
    if not mismatches:
        return Judgement("agree")
    ordered = sorted(mismatches, key=lambda each: KINDS.index(each.kind))
    return Judgement("differ", ordered[0].message, ordered)


def judge(
    case: Case, call: Call, check: str, target: Side, reference: Side, referee: Referee | None
) -> Judgement:
    """A declared error is judged first, then both sides rejecting, then lack of support, then values."""
    ours = target.outcome
    if ours.status not in ("ok", "raised"):
        return Judgement(ours.status, ours.message)
    declared = case.declared_error(target.backend, ours.spelling, check, call)
    if declared and not ours.ok:
        return _judge_declared(declared, ours)
    try:
        with np.errstate(all="ignore"):
            judgement = _judge_against(case, call, check, target, reference, referee)
    except BrokenReference as cause:
        return Judgement("skipped", str(cause))
    except (ArithmeticError, AttributeError, LookupError, NameError, TypeError, ValueError):
        # Most likely the case's promise. It costs this result, not the run.
        return Judgement("error", traceback.format_exc(limit=-3))
    if declared:
        return replace(judgement, note=f"it no longer raises the declared {declared.type}")
    return judgement


def _judge_declared(declared: Raises, outcome: Outcome) -> Judgement:
    if declared.describes(outcome.error_type, outcome.message):
        return Judgement("agree", outcome.error, rejected=True)
    message = f"raises {outcome.error}, not the declared {declared.type}: {declared.message}"
    return differ([Mismatch("message", message, expected=declared)])


def _judge_against(
    case: Case, call: Call, check: str, target: Side, reference: Side, referee: Referee | None
) -> Judgement:
    ours, theirs = target.outcome, reference.outcome
    gradient = check in GRADIENT_CHECKS
    if not ours.ok:
        if theirs.status == "raised" and not gradient:
            return Judgement("agree", ours.error, rejected=True)
        if target.lacks_support:
            return Judgement("unsupported", ours.error)
    if theirs.status == "raised" and not gradient and not reference.lacks_support:
        return differ([Mismatch("accepts", f"accepts a call that the reference rejects: {theirs.error}")])
    if not theirs.ok:
        verdict = "error" if theirs.status == "error" else "skipped"
        return Judgement(
            verdict, f"the reference gave nothing to compare with ({theirs.status}): {theirs.error}"
        )
    if not ours.ok:
        return differ([Mismatch("raises", ours.error)])

    if gradient:
        judgement = _judge_gradients(case, call, check, target, reference, referee)
    else:
        found = compare_outputs(case, call, ours.value, theirs.value, referee)
        judgement = differ(found + (compare_inputs(case, call, ours, theirs) if check == "output" else []))
    return _with_proof_of_compiling(judgement, call, ours.capture)


def _judge_gradients(
    case: Case, call: Call, check: str, target: Side, reference: Side, referee: Referee | None
) -> Judgement:
    assert target.forward and reference.forward
    if _floating_shapes(target.forward.value) != _floating_shapes(reference.forward.value):
        return Judgement("skipped", "the outputs differ in form, so they take different cotangents")
    ours, theirs = target.outcome.value, reference.outcome.value
    if all(each is None for each in theirs):
        return Judgement("skipped", "the reference does not differentiate this op")
    if ours == theirs:
        return Judgement("agree")
    defined = where_defined(call, reference.forward.value)
    maskable = defined is not None and case.compare != "close" and case.promise is None and defined.any()
    found = compare_gradients(
        case, call, ours, theirs, referee, check, defined if maskable and _pointwise(call, defined) else None
    )
    values_only = all(each.discrepancy for each in found)
    if found and values_only and defined is not None and not (maskable and _pointwise(call, defined)):
        return Judgement(
            "skipped", "the gradient is not defined where an input is NaN or an output is not finite"
        )
    return differ(found)


def _pointwise(call: Call, mask: Any) -> bool:
    return bool(mask.shape == np.broadcast_shapes(*(each.shape for each in call.arrays)))


def _floating_shapes(value: Any) -> list[Any]:
    return [
        (path, leaf.shape, leaf.values.dtype.kind)
        for path, leaf in leaves(value)
        if hasattr(leaf, "values") and leaf.values.dtype.kind in "fc"
    ]


def _with_proof_of_compiling(judgement: Judgement, call: Call, capture: Capture | None) -> Judgement:
    if capture is None or judgement.verdict != "agree":
        return judgement
    if not capture.graphs:
        return Judgement("unsupported", f"nothing was compiled, so it ran as Python: {capture}")
    if call.dynamic and capture.compiles > 1:
        message = f"compiled {capture.compiles} times for shapes that one compilation should serve"
        return differ([Mismatch("capture", message)])
    return judgement


def judge_capture(case: Case, target: Side, reference: Side | None) -> Judgement:
    """`reference` is the reference backend in the same mode; None for that backend itself."""
    ours = target.outcome
    if target.lacks_support:
        return Judgement("unsupported", ours.error)
    if not ours.ok or ours.capture is None:
        return Judgement("skipped", f"the call did not run ({ours.status}): {ours.error}")
    stats = ours.capture
    for wanted in sorted(case.captures, key=lambda each: each.backend is None):
        if wanted.backend in (None, target.backend):
            if (stats.graphs, stats.breaks) == (wanted.graphs, wanted.breaks):
                return Judgement("agree")
            message = f"{stats}; the case expects graphs {wanted.graphs}, breaks {wanted.breaks}"
            return differ([Mismatch("capture", message, expected=(wanted.graphs, wanted.breaks))])
    theirs = reference.outcome.capture if reference else None
    if theirs is None:
        return Judgement("skipped", "there is no other capture to compare with, and the case expects none")
    if (theirs.graphs, theirs.breaks) != (1, 0):
        return Judgement("skipped", f"the reference does not capture one graph either: {theirs}")
    if stats.breaks or not stats.graphs:
        return differ(
            [Mismatch("capture", f"{stats}, where the reference captures one graph", expected=(1, 0))]
        )
    return Judgement("agree")
