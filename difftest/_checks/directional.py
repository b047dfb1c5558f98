"""What the checks of further derivatives share. Each is the derivative, along given tangents, of something simpler."""

from collections.abc import Sequence
from dataclasses import replace

from difftest._checks.builtin import grad, output
from difftest._checks.judgement import Judgement
from difftest._checks.sides import Answer, Reference
from difftest._compare.differences import slopes_along
from difftest._compare.gradients import tangents
from difftest._compare.referee import Referee, in_double
from difftest._data.arrays import COMPLEXES, Array, Values
from difftest._data.calls import Call, is_layer
from difftest._data.outcomes import Outcome
from difftest._data.tasks import PlannedCall, Task
from difftest._data.trees import arrays_in


class Directional(grad.Grad):
    modes = ("eager",)
    batchable = False
    inherits_from = (output.CHECK, grad.CHECK)

    def applies(self, planned: PlannedCall) -> bool:
        call = planned.call
        # A layer's weights take no tangents, and the frameworks have other conventions for complex derivatives.
        is_suited = not is_layer(call.op) and _are_real(call.arrays) and not planned.case.conventional_grad
        return planned.further and is_suited and super().applies(planned)

    def worthwhile(self, reference: Reference, tasks: Sequence[Task]) -> list[Task]:
        useful = super().worthwhile(reference, tasks)
        outputs = (arrays_in(each.value) for each in reference.outputs([task.planned for task in useful]))
        return [task for task, own in zip(useful, outputs, strict=True) if _are_real(own)]

    def prepared(self, task: Task, seed: int) -> Task:
        return replace(task, tangents=tangents(task.call, seed))

    def underlying(
        self, task: Task, calls: Sequence[Call], reference: Reference
    ) -> list[list[Values] | None]:
        """For each call, the arrays whose derivatives the task asks for."""
        raise NotImplementedError

    def referee(self, reference: Reference, planned: PlannedCall) -> Referee | None:
        [narrow] = self.tasks(reference.side, "eager", [reference.task(planned)])
        if isinstance(narrow, Outcome):
            return None
        task = replace(
            narrow,
            cotangents=tuple((path, _in_double(each)) for path, each in narrow.cotangents),
            tangents=tuple(map(_in_double, narrow.tangents)),
        )

        def by_autograd(calls: Sequence[Call]) -> list[list[Values | None] | None]:
            outcomes = reference.side.runners["eager"].run([task.with_call(call) for call in calls])
            return [
                [getattr(part, "values", None) for part in each.value] if each.ok else None
                for each in outcomes
            ]

        slopes = slopes_along(
            in_double(planned.call), task.tangents, lambda calls: self.underlying(task, calls, reference)
        )
        truths = [("finite differences in float64", slopes)]
        return Referee(planned.call, [(f"{reference.side.name} in float64", by_autograd)], truths)

    def audit(self, reference: Reference, answer: Answer) -> Judgement | None:
        return self.audit_in_double(reference, answer)

    def loses_digits(self, call: Call) -> bool:
        """These formulas square and divide again, so 16 bits may overflow or vanish in a call of any size."""
        return call.dtype in ("float16", "bfloat16")


def _are_real(arrays: Sequence[Array]) -> bool:
    return not any(each.dtype in COMPLEXES for each in arrays)


def _in_double(given: Array) -> Array:
    return given.holding(given.values, "float64")
