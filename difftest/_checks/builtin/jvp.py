"""The check `jvp`: forward-mode derivatives of the outputs, with the same tangents on both sides."""

from collections.abc import Sequence

from difftest._checks.directional import Directional
from difftest._checks.sides import Reference
from difftest._compare.gradients import differentiated
from difftest._data.arrays import Array, Values
from difftest._data.calls import Call
from difftest._data.tasks import Task
from difftest._data.trees import leaves, subscript


class ForwardMode(Directional):
    """Compares the outputs' tangents. A task's cotangents only say which outputs are differentiated."""

    name = "jvp"
    order = 8
    form = "jvp"
    modes = ("eager",)

    def derivative_labels(self, task: Task) -> list[tuple[str, Array]]:
        return [(f"the derivative of output{subscript(path)}", weight) for path, weight in task.cotangents]

    def underlying(
        self, task: Task, calls: Sequence[Call], reference: Reference
    ) -> list[list[Values] | None]:
        outcomes = reference.side.runners["eager"].run([task.forward.with_call(call) for call in calls])
        parts = [
            outcome.ok
            and dict(
                leaves(differentiated(task.case, task.call, outcome.value, lambda output: output.values))
            )
            for outcome in outcomes
        ]
        return [[by_path[path] for path, _ in task.cotangents] if by_path else None for by_path in parts]


CHECK = ForwardMode()
