"""What a check is. The defaults here run a call on both sides and settle errors, so a check need only `compare`."""

import math
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from difftest._checks.assertions import Script, assertion_of
from difftest._checks.judgement import Judgement, judged, unsupported
from difftest._checks.sides import Answer, Reference, Side
from difftest._compare.describe import describe
from difftest._compare.outputs import Incomparable, Mismatch
from difftest._compare.referee import Referee
from difftest._compare.variations import in_double
from difftest._data.calls import Call
from difftest._data.case import Case, Context, Raises, declared_error, matches_error
from difftest._data.limitations import Limitation
from difftest._data.outcomes import MODES, OUT_OF_MEMORY, Mode, Outcome
from difftest._data.results import Detail
from difftest._data.steps import Form
from difftest._data.tasks import PlannedCall, Task
from difftest._data.trees import arrays_in, map_arrays
from difftest.adapter import Adapter

_NOT_COMPILED = Limitation("mode", "a compiled mode counts only where it proves that it compiled a graph")
_LARGE = 2**24  # elements; with fewer in its inputs and outputs, a call has no excuse to run out of memory
# From this many elements on, a sum in that dtype can stall, or a kernel takes its vectorised path.
_LONG_BY_DTYPE = {"float16": 32, "bfloat16": 32, "float32": 2**16}


class Check:
    name: str
    order = 100  # checks run from the lowest number up
    modes: tuple[Mode, ...] = MODES
    form: Form = "output"
    batchable = False
    # The mode in which the reference runs the same task. It is None if the reference computes another way.
    reference_mode: Mode | None = "eager"
    builds_on: "Check | None" = None  # a check whose outcomes this one's tasks are made from
    inherits_from: tuple["Check", ...] = ()  # a fault that these show in a call shows in this one too
    takes_plain_calls = True  # false for a check that runs only the samples that it adds
    judges_values = True
    asks_native = False  # whether triage repeats it on the backend below a layered one, to place the blame

    # Which calls it takes

    def offered_by(self, adapter: Adapter) -> bool:
        return self.name in adapter.checks

    def samples(self, case: Case, calls: Sequence[Call], context: Context) -> Iterable[Call]:
        """Calls that it adds to a case's own samples."""
        return ()

    def applies(self, planned: PlannedCall) -> bool:
        return planned.call.is_plain

    def takes(self, planned: PlannedCall, mode: Mode) -> bool:
        return (mode == "eager" or planned.compiled) and self.applies(planned)

    def worthwhile(self, reference: Reference, tasks: Sequence[Task]) -> list[Task]:
        """The tasks that are left once the reference has shown which have anything to compare."""
        return list(tasks)

    # What it runs

    def tasks(self, side: Side, mode: Mode, calls: Sequence[Task]) -> list[Task | Outcome]:
        """For each call, the task to run, or its outcome where there is nothing to run."""
        return [replace(call, check=self.name, form=self.form, batchable=self.batchable) for call in calls]

    def answers(self, side: Side, mode: Mode, calls: Sequence[Task]) -> list[Answer]:
        tasks = self.tasks(side, mode, calls)
        answers = iter(side.answers(mode, [task for task in tasks if isinstance(task, Task)]))
        return [
            side.answer(mode, call, task) if isinstance(task, Outcome) else next(answers)
            for call, task in zip(calls, tasks, strict=True)
        ]

    def expected(self, reference: Reference, calls: Sequence[PlannedCall]) -> list[Answer]:
        side, tasks = reference.side, [reference.task(planned) for planned in calls]
        if self.offered_by(side.adapter):
            return self.answers(side, self.reference_mode or "eager", tasks)
        lacking = Outcome("unsupported", message=f"{side.name} has no check {self.name}")
        return [side.answer("eager", task, lacking) for task in tasks]

    def referee(self, reference: Reference, planned: PlannedCall) -> Referee | None:
        """What to ask for the true values, where the two sides are more than a few roundings apart."""
        return None

    def shared_referee(self, reference: Reference, planned: PlannedCall) -> Referee | None:
        """The call's referee, made once for all targets. `backward` computes what `grad` does, so those share one."""
        key = self.form.replace("backward", "grad"), type(self).referee, planned.call.digest, planned.by_ones
        if key not in reference.referees and (referee := self.referee(reference, planned)):
            reference.referees.setdefault(key, referee)
        return reference.referees.get(key)

    # How it judges

    def judge(self, target: Answer, expected: Answer, referee: Referee | None) -> Judgement:
        """A declared error is judged first, then both sides rejecting, then lack of support, then values."""
        outcome, declared = target.outcome, self._declared_error(target)
        if outcome.status != "ok" and outcome.status != "raised":
            return self.judge_status(target)
        if declared and not outcome.ok:
            if matches_error(declared, outcome.error_type, outcome.message):
                return Judgement("agree", outcome.error, rejected=True)
            facts = outcome.error_fields | Detail(wanted=f"{declared.type}: {declared.message}")
            message = f"raises {outcome.error}, not the declared {facts['wanted']}"
            return judged(Mismatch("message", message, expected=declared, detail=facts))
        try:
            with np.errstate(all="ignore"):
                judgement = self._judge_errors(target, expected) or self.compare(target, expected, referee)
        except Incomparable as cause:
            return Judgement("skipped", str(cause))
        except (ArithmeticError, AttributeError, LookupError, NameError, TypeError, ValueError):
            # Most likely the case's promise raised. Only this result is lost, and the run goes on.
            return Judgement("error", traceback.format_exc(limit=-3))
        compiled = target.mode == "eager" or (outcome.capture and outcome.capture.graphs)
        if judgement.verdict == "agree" and outcome.ok and not compiled:
            stats = outcome.capture or "there is no record of a compilation"
            judgement = unsupported(f"nothing was compiled, so it ran as Python: {stats}", _NOT_COMPILED)
        note = f"it no longer raises the declared {declared.type}" if declared else ""
        return replace(judgement, note=note) if note else judgement

    def judge_alone(self, answer: Answer) -> Judgement | None:
        """Judges the reference itself. It has a result only if it crashed, hung or failed, or an error is declared."""
        broke = answer.outcome.status in ("crash", "timeout", "error") or answer.outcome.out_of_memory
        return self.judge(answer, answer, None) if broke or self._declared_error(answer) else None

    def judge_status(self, answer: Answer) -> Judgement:
        """The verdict on a task that neither returned nor raised."""
        outcome = answer.outcome
        assert outcome.status != "ok" and outcome.status != "raised"
        note = f"not compared: {outcome.message}" if outcome.out_of_memory else ""
        return Judgement(outcome.status, outcome.message, note=note, limitation=answer.limitation)

    def audit(self, reference: Reference, answer: Answer) -> Judgement | None:
        """Holds the reference's own answer to the truth. It gives a verdict only on a gross error."""
        return None

    def audit_in_double(self, reference: Reference, answer: Answer) -> Judgement | None:
        """For a call in which rounding errors may pile up: holds the reference to its own answer in float64."""
        planned = answer.task.planned
        if not answer.outcome.ok or not self.loses_digits(planned.call) or planned.case.compare != "close":
            return None
        [wide] = self.expected(reference, [replace(planned, call=in_double(planned.call))])
        given, truths = arrays_in(answer.outcome.value), arrays_in(wide.outcome.value)
        if [rounded.shape for rounded in given] != [truth.shape for truth in truths]:
            return None
        # The truth stands in for a target that is right. The referee then finds the reference wrong, or excuses it.
        supply = (rounded.holding(truth.values) for rounded, truth in zip(given, truths, strict=True))
        right = replace(answer.outcome, value=map_arrays(lambda _: next(supply), answer.outcome.value))
        return self.judge(
            replace(answer, outcome=right), answer, self.shared_referee(reference, planned)
        ).of_reference

    def loses_digits(self, call: Call) -> bool:
        """Whether the call is long enough for rounding errors to pile up in its dtype."""
        sizes = (_LONG_BY_DTYPE.get(given.dtype, math.inf) for given in call.arrays)
        return call.is_plain and max((given.size for given in call.arrays), default=0) >= min(
            sizes, default=math.inf
        )

    def compare(self, target: Answer, expected: Answer, referee: Referee | None) -> Judgement:
        """Judges two answers of which neither is an error."""
        raise NotImplementedError

    def _declared_error(self, answer: Answer) -> Raises | None:
        return declared_error(
            answer.task.case, answer.backend, answer.outcome.spelling, self.name, answer.task.call
        )

    def _judge_errors(self, target: Answer, expected: Answer) -> Judgement | None:
        """The verdict where either side gave no value, and None where both did."""
        outcome, lacking, error = target.outcome, target.limitation, expected.outcome.error
        if _ran_out_of_memory(target, expected):
            return Judgement(
                "skipped", "the call needs more memory than there is", note="a call ran out of memory"
            )
        # A reference that raises for a gradient has not rejected the call. It only has no gradient to offer.
        raised = expected.outcome.status == "raised" and self.form == "output"
        rejected = raised and not expected.limitation
        if rejected and outcome.in_inputs and not lacking:
            return judged(Mismatch("raises", outcome.error, detail=outcome.error_fields))
        # A backend that lacks a dtype rejects it. One that lacks the op or an argument never looked at the call.
        if rejected and not outcome.ok and (not lacking or lacking.lacks == "dtype"):
            return Judgement("agree", outcome.error, rejected=True)
        if target.lacks_documented_kernel and expected.outcome.ok:
            facts = outcome.error_fields | Detail(promised_device=True)
            return judged(
                Mismatch("raises", f"its docstring lists this device, but: {outcome.error}", detail=facts)
            )
        if lacking:
            if lacking.lacks == "kernel" and target.forward and target.forward.ok:
                lacking = Limitation("gradient", "the gradient has no kernel for this device")
            return unsupported(outcome.error, lacking)
        if raised and expected.limitation and not outcome.ok:
            return unsupported(f"neither side runs it: {error}; {outcome.error}", expected.limitation)
        if rejected:
            message = f"accepts a call that the reference rejects: {error}"
            return judged(Mismatch("accepts", message, detail=expected.outcome.error_fields))
        if not expected.outcome.ok:
            message = f"the reference gave nothing to compare with ({expected.outcome.status}): {error}"
            return Judgement("error" if expected.outcome.status == "error" else "skipped", message)
        return None if outcome.ok else judged(Mismatch("raises", outcome.error, detail=outcome.error_fields))

    # How it is shown

    def describe(self, outcome: Outcome) -> str:
        return describe(outcome.value)

    def assertion(self, mismatch: Mismatch, script: Script) -> list[str]:
        """The lines that follow the program in a script, and fail for as long as the mismatch lasts."""
        return assertion_of(mismatch, script)


def _ran_out_of_memory(target: Answer, expected: Answer) -> bool:
    if expected.outcome.matches(OUT_OF_MEMORY):
        return True
    if not target.outcome.matches(OUT_OF_MEMORY):
        return False
    return target.task.call.size + sum(output.size for output in arrays_in(expected.outcome.value)) > _LARGE
