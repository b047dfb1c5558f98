"""Looks inside a failing call, for what its finding may share with others."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from difftest._checks.builtin import grad
from difftest._checks.sides import Side
from difftest._data.case import signature
from difftest._data.findings import Finding
from difftest._data.outcomes import Probe
from difftest._data.results import Detail
from difftest._data.steps import Step
from difftest._data.tasks import Task
from difftest._plan.depth.arguments import odd_slot
from difftest._triage.arguments import arguments_of
from difftest._triage.docstrings import default_of, sentences_of
from difftest._triage.documented import warning_of

# Given a step, and whether it is known to hang, this probes it.
Prober = Callable[[Step, bool], Probe]


def evidence(finding: Finding, task: Task, differentiates: bool, side: Side, probe: Prober) -> Detail:
    """The primitives that ran, where they stopped, and any documented warning. `task` asks for the call's outputs."""
    task, hangs = task.with_call(task.call.parts()[0]), finding.verdict == "timeout"

    def computing(names: Iterable[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if not re.fullmatch(side.adapter.carriers, name)]

    last = forward = probe(task.step, hangs)
    detail = Detail(primitives=computing(forward.primitives))
    if differentiates and forward.finished and grad.CHECK.offered_by(side.adapter):
        [gradient] = grad.CHECK.tasks(side, "eager", [replace(task, batchable=False)])
        if isinstance(gradient, Task):
            last = probe(gradient.step, hangs)
            detail["gradient_primitives"] = computing(Counter(last.primitives) - Counter(forward.primitives))
    if not last.finished and last.primitives:
        detail["stopped_in"] = last.primitives[-1]
    if names := _parameters(task, forward):
        detail["parameters"] = names
    if last.site:
        detail["site"] = last.site
    docstring = list(sentences_of(forward.documentation, finding.device))
    if warning := warning_of(finding, task.call, names, docstring):
        detail["documented"] = warning
    renamed = {theirs: own for own, theirs in re.findall(r"(\w+)=(\w+)", task.spelling or "")}
    defaults = (renamed.get(name, name) for name in task.case.defaults if finding.kind == "default")
    if own := [f"{name}={value}" for name in defaults if (value := default_of(name, docstring))]:
        detail["own_defaults"] = ", ".join(own)
    slot = odd_slot(task.call)
    for argument in arguments_of(task.call, names) if slot is not None else ():
        if slot == (argument.name if argument.position is None else argument.position):
            detail["odd_argument"] = argument.condition()
    return detail


def _parameters(task: Task, probe: Probe) -> list[str]:
    """A spelling that is a template takes the case's parameters, whatever the function in it does."""
    declared = signature(task.case.params).parameters.values()
    own = [parameter.name for parameter in declared if parameter.kind < parameter.VAR_POSITIONAL]
    if own and ("(" in (task.spelling or "") or not probe.parameters):
        return own
    # A function that is written in C++ opens its docstring with its signature.
    stated = re.match(r"\s*[\w.]+\(([^*)]*)", probe.documentation)
    names = re.findall(r"(?:^|,)\s*([a-z]\w*)", stated[1]) if stated else []
    return list(probe.parameters) or ["self"] * (bool(names) and task.call.op.startswith("Tensor.")) + names
