"""The check `odd`: f(-x) is -f(x). test_adding_a_check.py puts this file among the checks of a copy of difftest."""

import numpy as np

from difftest._checks.check import Check
from difftest._checks.judgement import judged
from difftest._compare.outputs import Mismatch


class Odd(Check):
    name = "odd"
    modes = ("eager",)
    reference_mode = None

    def offered_by(self, adapter):
        return True

    def tasks(self, side, mode, calls):
        tasks = super().tasks(side, mode, calls)
        return [
            task.with_call(task.call.with_arrays(x.holding(-x.values) for x in task.call.arrays))
            for task in tasks
        ]

    def expected(self, reference, calls):
        return reference.side.answers("eager", [reference.task(planned) for planned in calls])

    def compare(self, target, expected, referee):
        mirrored = -expected.outcome.value.values
        if np.allclose(target.outcome.value.values, mirrored):
            return judged()
        return judged(Mismatch("value", "f(-x) is not -f(x)", expected=mirrored))

    def assertion(self, mismatch, script):
        return [f"assert np.allclose(to_numpy(result), {script.array(mismatch.expected)}), 'it is not odd'"]


CHECK = Odd()
