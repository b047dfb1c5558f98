"""One check of one call on one side, and the result that is stored for it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from difftest._checks.check import Check
from difftest._checks.extents import extents
from difftest._checks.judgement import Judgement
from difftest._checks.own_code import is_required, runs_own_code
from difftest._checks.sides import Answer, Side
from difftest._compare.describe import describe_call
from difftest._data.arrays import dtype_class
from difftest._data.outcomes import Batch, Outcome
from difftest._data.results import ERROR_KINDS, Detail, Result
from difftest._data.sentences import first_sentences
from difftest._data.tasks import Task
from difftest._plan.edges import edge_at, edge_of
from difftest._plan.programs.roles import roles, traits

_REASON_LENGTH = 200  # a sweep stores some 50,000 reasons why nothing was compared
_LARGEST_ERROR = 1e308  # JSON has no infinity


@dataclass(frozen=True)
class Comparison:
    check: Check
    task: Task  # as it was asked for; an answer has the task that the check made of it
    target: Answer
    expected: Answer  # the same answer as `target`, where the target is the reference itself
    judgement: Judgement | None  # None where the target is the reference, and nothing is wrong with it
    batch: Batch | None = None  # set where the target fails only when it is compiled with other calls
    reduction: Sequence[Sequence[str]] = ()  # the changes that made `task` of the program that was planned
    wrong_step: str = ""  # the op that is wrong alone, and for which a generated program was set aside
    earlier: Sequence[Answer] = ()  # in triage, what ran before it in the same worker

    @property
    def of_reference(self) -> "Comparison | None":
        """The fault of the reference that this comparison showed, if it showed one."""
        judgement = self.judgement.of_reference if self.judgement else None
        return (
            Comparison(self.check, self.task, self.expected, self.expected, judgement) if judgement else None
        )

    @property
    def reference(self) -> str:
        """What the target is held to, in words."""
        target, expected = self.target, self.expected
        if target is expected or (target.backend, target.title) != (expected.backend, expected.title):
            return expected.title
        return "the CPU" if target.mode == expected.mode else "eager mode"

    @property
    def detail(self) -> Detail:
        call = self.task.call
        detail = Detail(call=describe_call(call), size=call.size, actual=self._shown(self.target.outcome))
        if self.expected is not self.target:
            detail["expected"], detail["reference"] = self._shown(self.expected.outcome), self.reference
        if self.reduction:
            detail["reduction"] = [list(change) for change in self.reduction]
        if call.steps:
            detail["steps"], detail["call"] = roles(call), describe_call(call, self.target.outcome.expression)
        if self.batch:
            steps = self.batch.steps
            checks = ["output", steps[0].form] if steps[0].with_output else [self.check.name]
            detail["together"] = {
                "calls": [[step.call.id, step.spelling] for step in steps],
                "checks": checks,
            }
        mismatches = self.judgement.mismatches if self.judgement else []
        for mismatch in mismatches:
            if mismatch.errors:
                before = detail.setdefault("errors", {}).get(mismatch.reported_kind, [0.0, 0.0])
                worst = (min(max(pair), _LARGEST_ERROR) for pair in zip(before, mismatch.errors, strict=True))
                detail["errors"][mismatch.reported_kind] = list(worst)
        found = mismatches[0].discrepancy if mismatches else None
        by_element = self.task.case.compare == "elementwise" and not self.task.case.promise
        if found and by_element and (trigger := edge_at(call, found.wrong)) is not None:
            detail["trigger"] = trigger
        detail |= extents(self.judgement, call, self.target.outcome.value) if self.judgement else Detail()
        return detail | mismatches[0].detail if mismatches else detail

    def result(self, unit: str, side: Side, only_compiled: bool = False) -> Result:
        task, outcome, judgement = self.task, self.target.outcome, self.judgement
        assert judgement
        detail = self.detail if judgement.failing else Detail()
        if self.wrong_step:
            detail["wrong_step"] = self.wrong_step
        if judgement.failing and runs_own_code(self.target, self.expected, side):
            detail["own_code"] = True
        if judgement.verdict == "agree" and (fault := self.of_reference):
            detail = Detail(wrong="reference", referee=fault.detail["referee"], truth=fault.detail["truth"])
        required = is_required(self.check.name, self.target, self.expected, side)
        if required and self.target.forward and not self.target.forward.ok:
            detail["stage"] = "output"
        message = judgement.message
        if not judgement.failing and judgement.verdict != "error":
            message = first_sentences(message, _REASON_LENGTH)
        return Result(
            op=task.case.label,
            sample=task.call.id,
            backend=side.name,
            spelling=outcome.spelling or task.spelling or "",
            device=side.device,
            mode=self.target.mode,
            check=self.check.name,
            verdict=judgement.verdict,
            kind=judgement.kind,
            dtype=task.call.dtype,
            edge=task.call.edge
            or (edge_of(task.call) if task.planned.from_file and judgement.failing else ""),
            unit=unit,
            kinds=judgement.kinds,
            message=message,
            rejected=judgement.rejected,
            note=judgement.note,
            reason=judgement.limitation.reason if judgement.limitation else "",
            lacks=judgement.limitation.lacks if judgement.limitation else None,
            cause=self._cause(judgement, only_compiled) if judgement.failing else "",
            detail=detail,
            capture=asdict(outcome.capture) if outcome.capture and self.target.mode == "pijit" else None,
            meta=task.call.meta,
            resolution=judgement.resolution,
            required=required,
        )

    def _cause(self, judgement: Judgement, only_compiled: bool) -> str:
        """What tells this difference from others of its op and kind."""
        parts = [dtype_class(self.task.call.dtype)]
        if judgement.kind in ("default", "structure", "capture"):
            parts = []
        elif judgement.kind in ERROR_KINDS:
            parts = [judgement.failure.error]
        if self.task.call.steps and judgement.kind not in ("raises", "accepts"):
            parts = traits(roles(self.task.call), self.task.call.dtype, self.check.name)
        # Bytecode capture is a compiler of its own, and programs are there to find the faults of compilers.
        parts += ["captured"] * bool(self.task.call.steps and only_compiled and self.target.mode == "pijit")
        return ", ".join(parts + ["compiled"] * only_compiled + ["with other calls"] * bool(self.batch))

    def _shown(self, outcome: Outcome) -> str:
        if outcome.ok:
            return self.check.describe(outcome)
        return f"raises {outcome.error}" if outcome.status == "raised" else outcome.error
