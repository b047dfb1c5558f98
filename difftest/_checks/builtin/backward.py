"""The check `backward`: the same gradients as `grad`, through `Tensor.backward()` and `.grad`."""

from collections.abc import Sequence

from difftest._checks.builtin import grad
from difftest._checks.sides import Answer, Reference
from difftest._data.tasks import PlannedCall


class Backward(grad.Grad):
    name = "backward"
    order = 3
    modes = ("eager",)
    form = "backward"
    batchable = asks_native = False

    def applies(self, planned: PlannedCall) -> bool:
        # mindtorch runs `backward` under PI-JIT, so it takes only some of the samples that compiled modes take.
        is_taken = planned.compiled and planned.by_backward and not planned.call.autocast
        return is_taken and super().applies(planned)

    def expected(self, reference: Reference, calls: Sequence[PlannedCall]) -> list[Answer]:
        if self.offered_by(reference.side.adapter):
            return super().expected(reference, calls)
        return grad.CHECK.expected(reference, calls)


CHECK = Backward()
