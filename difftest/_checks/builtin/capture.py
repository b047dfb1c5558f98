"""The check `capture`: whether bytecode capture takes a call as one graph, as the reference's does."""

from collections.abc import Sequence

from difftest._checks.assertions import Script
from difftest._checks.check import Check
from difftest._checks.judgement import Judgement, judged, unsupported
from difftest._checks.sides import Answer, Reference
from difftest._compare.outputs import Mismatch
from difftest._compare.referee import Referee
from difftest._data.outcomes import Capture, Outcome
from difftest._data.tasks import PlannedCall, Task


class GraphCapture(Check):
    """Compares the counts of graphs and breaks. It is never batched, since PI-JIT counts for a whole function."""

    name = "capture"
    order = 4
    modes = ("pijit",)
    reference_mode = "pijit"
    judges_values = False

    def applies(self, planned: PlannedCall) -> bool:
        return planned.call.is_plain and planned.captured

    def worthwhile(self, reference: Reference, tasks: Sequence[Task]) -> list[Task]:
        forwards = reference.outputs([task.planned for task in tasks])
        return [task for task, forward in zip(tasks, forwards, strict=True) if forward.status != "raised"]

    def judge(self, target: Answer, expected: Answer, referee: Referee | None) -> Judgement:
        return self._judge_stats(target, expected.outcome.capture)

    def judge_alone(self, answer: Answer) -> Judgement:
        return self._judge_stats(answer, None)

    def _judge_stats(self, target: Answer, expected: Capture | None) -> Judgement:
        outcome, stats = target.outcome, target.outcome.capture
        if outcome.status not in ("ok", "raised"):
            return self.judge_status(target)
        if target.limitation:
            return unsupported(outcome.error, target.limitation)
        if not outcome.ok or stats is None:
            cause = (
                "there is no record of a compilation" if outcome.ok else f"the call raised {outcome.error}"
            )
            return Judgement("skipped", cause)
        for declared in sorted(target.task.case.captures, key=lambda captures: captures.backend is None):
            if declared.backend in (None, target.backend):
                counts = (declared.graphs, declared.breaks)
                message = f"{stats}; the case expects graphs {declared.graphs}, breaks {declared.breaks}"
                same = (stats.graphs, stats.breaks) == counts
                return Judgement("agree") if same else judged(Mismatch("capture", message, expected=counts))
        if expected is None:
            return Judgement(
                "skipped", "there is no other capture to compare with, and the case expects none"
            )
        if (expected.graphs, expected.breaks) != (1, 0):
            return Judgement("skipped", f"the reference does not capture one graph either: {expected}")
        if stats.breaks or not stats.graphs:
            return judged(
                Mismatch("capture", f"{stats}, where the reference captures one graph", expected=(1, 0))
            )
        return Judgement("agree")

    def describe(self, outcome: Outcome) -> str:
        return str(outcome.capture)

    def assertion(self, mismatch: Mismatch, script: Script) -> list[str]:
        counts = f"assert (graphs, breaks) == {mismatch.expected}, f'{{graphs}} graphs, {{breaks}} breaks'"
        return [script.adapter.count_graphs(), counts]


CHECK = GraphCapture()
