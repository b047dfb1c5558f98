"""Tells a user's own code from the framework's, and says which comparisons of it a run may not go without."""

import sys

from difftest._checks.sides import Answer, Side
from difftest._data.errors import UsageError
from difftest._data.tasks import Task
from difftest._source.own_modules import own_names

_REQUIRED_CHECKS = ("output", "grad")


def names_own_module(task: Task, side: Side) -> bool:
    if task.case.family or not task.spelling:
        return False
    libraries = {*sys.stdlib_module_names, *side.info.versions}
    return any(name[0] not in libraries for name in own_names(task.step, side.adapter))


def runs_own_code(target: Answer, expected: Answer, side: Side) -> bool:
    """Whether the user wrote the kernel, the function or the reference. Shipped rules do not cover such code."""
    case = target.task.case
    is_rewritten = not case.family and bool(case.function or expected.task.spelling or case.promise)
    return is_rewritten or names_own_module(target.task, side)


def is_required(check: str, target: Answer, expected: Answer, side: Side) -> bool:
    """A user's kernel must be compared at least once for each check and dtype. This says whether the comparison counts."""
    task, forward = target.task, target.forward
    if check not in _REQUIRED_CHECKS or target.mode != "eager" or target is expected:
        return False
    if not expected.outcome.ok or not names_own_module(task, side):
        return False
    if check == "grad":
        if all(gradient is None for gradient in expected.outcome.value):
            return False
        # A call that fails outright is a difference in `output` already, and a rule for that one covers it.
        if forward and not forward.ok and target.outcome.status != "unsupported":
            return False
    try:
        return (task.call.dtype or "float32") in task.case.named_dtypes
    except (ArithmeticError, AttributeError, LookupError, NameError, OSError, TypeError, ValueError) as error:
        # If the case only spells the calls of a file, its samples are first made here, so their errors show here.
        raise UsageError(
            f"{task.case.origin}: the samples of {task.case.name} could not be made: {error}"
        ) from None
