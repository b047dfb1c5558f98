"""Evidence from changing a failing call: which edge it needs, whether its dtype matters, and what it leaves as it was."""

import ast
import math
from dataclasses import replace

import numpy as np

from difftest._checks.comparison import Comparison
from difftest._data import syntax
from difftest._data.arrays import FLOATS, INTEGERS
from difftest._data.calls import Call, is_in_place, is_optimizer
from difftest._data.outcomes import Outcome
from difftest._data.results import Detail
from difftest._data.tasks import Task
from difftest._data.trees import arrays_in, leaves
from difftest._plan.edges import OF_ELEMENTS
from difftest._plan.structure import keeps_structure
from difftest._triage.edits import contiguous, in_dtype, without_edge
from difftest._triage.trials import Trials

_GROSS = ("value", "nonfinite", "shape", "mutation")
FILLS = (0x42, 0x43)  # as floats these are 48.56 and 195.3
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv"}


def input_evidence(trials: Trials, task: Task) -> Detail:
    if trials.mode != "eager" or not task.call.is_plain:
        return Detail()
    detail, finding = Detail(), trials.finding
    if finding.kind in _GROSS:
        detail |= _in_float32(trials, task.call) | _needed_edge(trials, task.call) | _writes(trials, task)
    if finding.kind in ("value", "nonfinite", "accepts"):
        detail |= _leftover_memory(trials, task)
    return detail


def _in_float32(trials: Trials, call: Call) -> Detail:
    """A complex call is not tried, since it runs other code."""
    if call.dtype not in {*FLOATS, *INTEGERS} - {"float32"}:
        return Detail()
    trial = trials.on(in_dtype(call, "float32"))
    return Detail(in_float32=bool(trial and trial.judgement and trials.finding.kind in trial.judgement.kinds))


def _needed_edge(trials: Trials, call: Call) -> Detail:
    """A sample is named for one edge, and may fail for another that it has too, or for none."""
    finding = trials.finding
    if finding.edge == "odd-number":
        numbers = [leaf for _, leaf in leaves((call.args, call.kwargs)) if isinstance(leaf, float)]
        edges = ["nan"] * any(map(math.isnan, numbers)) + ["inf"] * any(map(math.isinf, numbers))
        return Detail(needs=edges[0]) if edges else Detail()
    if finding.edge not in (*OF_ELEMENTS, "noncontiguous", "cotangent"):
        return Detail()
    ordinary = call
    for edge in OF_ELEMENTS:
        ordinary = without_edge(ordinary, edge)
    if not keeps_structure(call, ordinary):
        return Detail()
    if _fails_grossly(trials.on(contiguous(ordinary))):
        return Detail(needs="")
    has_layout = any(given.layout for given in call.arrays)
    return Detail(needs="noncontiguous") if has_layout and _fails_grossly(trials.on(ordinary)) else Detail()


def _fails_grossly(trial: Comparison | None) -> bool:
    if not (trial and trial.judgement and trial.expected.outcome.ok):
        return False
    first = next(iter(trial.judgement.mismatches), None)
    is_large = first is None or first.errors is None or min(first.errors) > 0.01
    return trial.judgement.verdict == "crash" or (trial.judgement.kind in _GROSS and is_large)


def _writes(trials: Trials, task: Task) -> Detail:
    """The in-place ops that a function case calls, and whether an optimizer leaves every weight as it was."""
    if is_optimizer(task.call.op):
        after = arrays_in(trials.run(task).target.outcome.value)
        return Detail(never_updates=True) if after == list(task.call.args[0]) else Detail()
    nodes = list(ast.walk(syntax.parse(task.case.function)))
    methods = [node.attr for node in nodes if isinstance(node, ast.Attribute) and is_in_place(node.attr)]
    methods += [f"__i{_OPERATORS.get(type(node.op))}__" for node in nodes if isinstance(node, ast.AugAssign)]
    return Detail(writes=[f"Tensor.{name}" for name in dict.fromkeys(methods)]) if methods else Detail()


def with_fill(task: Task, byte: int = FILLS[0]) -> Task:
    return replace(task, planned=replace(task.planned, fill=byte))


def _leftover_memory(trials: Trials, task: Task) -> Detail:
    """Whether the answer holds what its memory held before."""
    if task.case.compare == "random" or trials.witnessed or trials.side.name == trials.reference.side.name:
        return Detail()

    def answer(byte: int) -> Outcome:
        return trials.run(with_fill(task, byte)).target.outcome

    first = answer(FILLS[0])
    if holds_the_fill(first) and first.value != answer(FILLS[1]).value:
        return Detail(leftover="filled")
    # glibc hands out small blocks again without filling them. With no input to race over, only those can vary.
    if first.ok and not all(given.size for given in task.call.arrays):
        others = map(answer, (FILLS[1], 0, 0))
        return (
            Detail(leftover="varying")
            if any(own.ok and own.value != first.value for own in others)
            else Detail()
        )
    return Detail()


def holds_the_fill(outcome: Outcome) -> bool:
    """Whether an element of the answer is nothing but the first of the fill bytes."""
    return any(
        (np.frombuffer(given.data, np.uint8).reshape(given.size, -1) == FILLS[0]).all(axis=1).any()
        for given in arrays_in(outcome.value)
        if given.size
    )
