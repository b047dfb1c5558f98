"""Cuts a failing program down to the fewest steps that fail alike, or to one step that is wrong by itself."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from difftest._checks.comparison import Comparison
from difftest._checks.judgement import Judgement
from difftest._checks.sides import Reference, Side
from difftest._data.calls import Call
from difftest._data.tasks import PlannedCall, Task
from difftest._plan.programs.editing import Change, changed, changes

_MOST_TRIES = 60
# These kinds are about what the caller of a compiled function sees of its tensors. A compiler that hands a view out as
# a copy, or keeps a write to an input to itself, still has to honour both inside the function.
_CALLER_KINDS = {"aliasing", "strides", "mutation"}
Compare = Callable[[Task], Comparison]
Reduced = tuple[Comparison, list[Change]]


class Reducer:
    """Cuts failing programs down. A fault mostly shows in several modes and checks, so earlier changes are tried first."""

    def __init__(self, side: Side, reference: Reference) -> None:
        self._after = partial(after, side=side, reference=reference)
        self._worked: dict[bytes, list[list[Change]]] = defaultdict(list)

    def reduced(self, failed: Comparison, compare: Compare) -> Comparison:
        """The comparison that stands for the program's, with the changes that lead to it. `compare` repeats its check."""
        # A hang would cost its whole time limit again on every try.
        if failed.target.outcome.status == "timeout":
            return failed
        best, made = self._by_known_changes(failed, compare) or self._smallest(failed, compare)
        self._worked[failed.task.call.digest].append(made)
        for index in range(len(best.task.call.steps)):
            alone: Change = ("alone", f"v{index}")
            task = self._after(best.task, [alone])
            if (
                task
                and failed.check.takes(task.planned, failed.target.mode)
                and _explains(step := compare(task), best)
            ):
                return (
                    replace(step, reduction=[*made, alone])
                    if failed.task.planned.from_file
                    else _set_aside(failed, step)
                )
        return replace(best, reduction=made)

    def _by_known_changes(self, failed: Comparison, compare: Compare) -> Reduced | None:
        for made in self._worked[failed.task.call.digest]:
            if (task := self._after(failed.task, made)) and _still_fails(trial := compare(task), failed):
                return trial, made
        return None

    def _smallest(self, failed: Comparison, compare: Compare) -> Reduced:
        best, made, tried = failed, list[Change](), {failed.task.call.digest}
        mismatches = failed.judgement.mismatches if failed.judgement else []
        pending = changes(best.task.call, mismatches[0].detail.get("path", ()) if mismatches else ())
        while (change := next(pending, None)) and len(tried) <= _MOST_TRIES:
            task = self._after(best.task, [change])
            if task and task.call.digest not in tried:
                tried.add(task.call.digest)
                if _still_fails(trial := compare(task), failed):
                    best, made, pending = trial, [*made, change], changes(task.call)
        return best, made


def _set_aside(failed: Comparison, step: Comparison) -> Comparison:
    """Skips a generated program of which one step is wrong alone. A run of that op reports the fault."""
    assert step.judgement
    if not step.judgement.failing:
        return replace(failed, judgement=step.judgement)
    op = step.task.case.label
    skipped = Judgement("skipped", f"{op} is wrong alone: {step.judgement.message}")
    return replace(failed, judgement=skipped, wrong_step=op)


def after(task: Task, made: Sequence[Sequence[str]], side: Side, reference: Reference) -> Task | None:
    """The task for the program as these changes leave it."""
    program = task.planned

    def evaluate(call: Call) -> Any:
        [outcome] = reference.outputs([replace(program, call=call.once)])
        return outcome.value

    if not made:
        return task
    call: Call | None = task.call
    for change in made:
        # The arrays of a vmap or a dynamic call go with its axes and shapes, so such a program stays whole.
        call = changed(call, change, evaluate) if call and not (call.vmap or call.dynamic) else None
    if call is None or call.steps:
        return task.with_call(call) if call else None
    return side.tasks_of(PlannedCall(program.case.of_steps[call.case or call.op], call, from_file=True))[0]


def _still_fails(trial: Comparison, failed: Comparison) -> bool:
    assert failed.judgement
    # Without one of its steps a program may be invalid, and the target's answer to it is another matter.
    if trial.judgement is None or trial.expected.outcome.ok != failed.expected.outcome.ok:
        return False
    return trial.judgement.failure.is_like(failed.judgement.failure, in_any_degree=True)


def _explains(step: Comparison, failed: Comparison) -> bool:
    """Whether the step by itself has a fault that would make the program fail as it does."""
    own, whole = step.judgement, failed.judgement
    assert whole
    if own is None or not (own.failing or own.verdict == "unsupported"):
        return False
    if own.verdict == "unsupported":
        return step.target.outcome.status == "raised" == failed.target.outcome.status
    only_outside = step.target.mode != "eager" and bool(own.kinds) and {*own.kinds} <= _CALLER_KINDS
    return not only_outside or whole.kind in _CALLER_KINDS
