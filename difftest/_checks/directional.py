"""What `gradgrad` and `jvp` share. They are the derivatives of the gradient and of the output, along given tangents."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from difftest._checks.builtin import grad, output
from difftest._checks.judgement import Judgement
from difftest._checks.sides import Answer, Reference
from difftest._compare.differences import slopes_along
from difftest._compare.gradients import tangents
from difftest._compare.referee import Referee
from difftest._compare.variations import task_in_double
from difftest._data.arrays import COMPLEXES, Array, Values
from difftest._data.calls import Call, is_layer
from difftest._data.outcomes import Mode, Outcome
from difftest._data.tasks import PlannedCall, Task
from difftest._data.trees import arrays_in


class Directional(grad.Grad):
    batchable = False
    inherits_from = (output.CHECK, grad.CHECK)

    def applies(self, planned: PlannedCall) -> bool:
        call = planned.call
        # A layer's weights take no tangents, and the frameworks have other conventions for complex derivatives.
        is_suited = not is_layer(call.op) and _are_real(call.arrays) and not planned.case.conventional_grad
        return planned.further and is_suited and not call.autocast and super().applies(planned)

    def takes(self, planned: PlannedCall, mode: Mode) -> bool:
        return (mode == "eager" or planned.compiled_further) and super().takes(planned, mode)

    def worthwhile(self, reference: Reference, tasks: Sequence[Task]) -> list[Task]:
        useful = super().worthwhile(reference, tasks)
        forwards = zip(useful, reference.outputs([task.planned for task in useful]), strict=True)
        return [task for task, forward in forwards if _are_real(arrays_in(forward.value))]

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
        wide = task_in_double(narrow)
        slopes = slopes_along(wide.call, wide.tangents, lambda calls: self.underlying(wide, calls, reference))
        return Referee(narrow, reference.side.name, partial(grad.by_autograd, reference), differences=slopes)

    def audit(self, reference: Reference, answer: Answer) -> Judgement | None:
        return self.audit_in_double(reference, answer)

    def loses_digits(self, call: Call) -> bool:
        """Whether the call is in 16 bits.

        These formulas square and divide again, so 16 bits may overflow or vanish in a call of any size.
        """
        return call.dtype in ("float16", "bfloat16")


def _are_real(arrays: Sequence[Array]) -> bool:
    return not any(given.dtype in COMPLEXES for given in arrays)
