"""Investigates a finding: gathers its evidence, confirms and shrinks it, finds its trigger, and writes its script."""

import json
import re
from collections.abc import Callable, Container
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, cast

import numpy as np

from difftest._checks.comparer import Comparer
from difftest._checks.comparison import Comparison
from difftest._checks.judgement import Judgement
from difftest._compare.describe import describe_spelled
from difftest._compare.numbers import Discrepancy
from difftest._compare.outputs import Mismatch, Subject
from difftest._data.arrays import Array
from difftest._data.callfile import encode_call
from difftest._data.calls import Call
from difftest._data.findings import DEPENDENT, UNSTABLE, Finding
from difftest._data.results import Detail
from difftest._data.tasks import Task, Unit
from difftest._data.trees import leaves
from difftest._plan.edges import edge_after_shrinking
from difftest._triage.blame import blame
from difftest._triage.confirming import Confirmer
from difftest._triage.docstrings import quotes, sentences_of
from difftest._triage.evidence import Prober, evidence
from difftest._triage.input_evidence import input_evidence
from difftest._triage.manner import differing_gradient, manner_of, weighting
from difftest._triage.nearest import passing_neighbours
from difftest._triage.plot import error_plot
from difftest._triage.reproducer import RunScript, Search
from difftest._triage.symptoms import symptom_as_planned, symptom_of
from difftest._triage.titles import headline
from difftest._triage.trials import MakeComparer, Trials

_OF_THE_LOG = ("primitives", "gradient_primitives", "stopped_in", "site")
_OF_THE_DOCSTRING = ("documented", "own_defaults", "parameters", "odd_argument")
_OF_THE_INPUTS = ("in_float32", "needs", "leftover", "writes", "never_updates")
# Repeating the call does not give these details again.
_OF_THE_RUN = ("stage", "reduction", "witness", "own_code")
TriageDepth = Literal["evidence", "confirm", "shrink"]


@dataclass(frozen=True)
class TriageTools:
    """What an investigation needs from the run."""

    comparer: MakeComparer
    probe: Prober | None  # this and the next are None for a recorded backend
    run_script: RunScript | None
    native: Callable[[], Comparer | None]  # makes one for the backend that the target is a layer on
    shrink_seconds: float
    hang_seconds: float  # how long a script waits for a call that hangs


@dataclass(frozen=True)
class TriageReport:
    finding: Finding
    files: dict[str, bytes]
    calls: list[Call]  # as the run made them: those that the finding needs, then its own


class TriageRequest(NamedTuple):
    """Every depth gathers evidence. "confirm" also writes a script, and "shrink" first makes its call smaller."""

    unit: Unit
    finding: Finding
    depth: TriageDepth


def examine(request: TriageRequest, tools: TriageTools) -> TriageReport:
    unit, finding, depth = request
    investigation = _Investigation(unit, finding, tools, shrinks=depth == "shrink")
    if depth != "evidence":
        return investigation.run()
    task = investigation.task
    calls = [] if finding.known else [investigation.for_call_file(task)]
    return TriageReport(investigation.finding, {}, calls)


def _only(detail: Detail, names: Container[str]) -> Detail:
    return cast(Detail, {name: value for name, value in detail.items() if name in names})


class _Investigation:
    def __init__(self, unit: Unit, finding: Finding, tools: TriageTools, shrinks: bool) -> None:
        self.trials, self.tools, self.shrinks = Trials(unit, finding, tools.comparer), tools, shrinks
        self.task, self.side, self.check = self.trials.task, self.trials.side, self.trials.check
        # The primitives of a program's steps are each right alone, and so tell nothing of its fault.
        self.has_evidence = tools.probe is not None and not self.task.call.steps
        self.finding = finding
        # It is gathered once, on the run's own call, so that a cause's id does not depend on how far that is shrunk.
        if self.has_evidence and "primitives" not in finding.detail:
            found = self._logged(self.task) | input_evidence(self.trials, self.task)
            self.finding = self.trials.finding = replace(finding, detail=finding.detail | found)

    def run(self) -> TriageReport:
        finding, seconds = self.finding, self.tools.shrink_seconds * self.shrinks
        shown, label, tasks, history = Confirmer(self.trials, seconds).confirmed()
        finding, reproduces = replace(finding, label=label), self.trials.reproduces(shown)
        judgement = shown.judgement if reproduces else self._rebuilt_judgement()
        if judgement and reproduces:
            finding = self._described(finding, shown, judgement)
        elif label == UNSTABLE:
            finding = replace(finding, detail=finding.detail | {"seen_once": True})
        files = {}
        if judgement and shown.target.outcome.expression:
            search = Search(self.trials.faulty_side, shown, judgement, finding, self.tools.run_script)
            if label == DEPENDENT and self.shrinks and (alone := search.without_earlier_calls()):
                search, finding = alone, alone.finding
            others = [mode for mode in finding.modes if mode != finding.mode and self.shrinks]
            title = headline(finding, symptom_as_planned(finding, self.finding.detail))
            script = search.reproducer(title, self.tools.hang_seconds, others)
            files, finding = script.files, replace(finding, label=script.label, scripts=script.in_other_modes)
        calls = [self.for_call_file(task) for task in tasks]
        smallest = replace(self.for_call_file(shown.task), edge=finding.edge)
        shrunk = [smallest if task is self.task else call for task, call in zip(tasks, calls, strict=True)]
        shrunk[: len(history)] = map(self.for_call_file, history)
        files["call.jsonl"] = "".join(json.dumps(encode_call(call)) + "\n" for call in shrunk).encode()
        return TriageReport(finding, files, calls)

    def _described(self, finding: Finding, shown: Comparison, judgement: Judgement) -> Finding:
        """The finding with the facts of the call that its script shows."""
        detail = shown.detail | _only(
            finding.detail, (*_OF_THE_RUN, *_OF_THE_LOG, *_OF_THE_DOCSTRING, *_OF_THE_INPUTS)
        )
        if manner := manner_of(shown):
            detail["manner"] = manner
        if not shown.task.call.steps:
            detail["failing"] = describe_spelled(shown.task.call, shown.target.outcome.expression)
        if shown.check is not self.check:
            detail["stage"] = shown.check.name
        detail |= differing_gradient(shown, detail.get("parameters", ())) | weighting(shown)
        edge = edge_after_shrinking(finding.edge, self.task.call, shown.task.call)
        finding = replace(finding, detail=detail, message=judgement.message, edge=edge)
        if self.side.info.recorded or finding.verdict == "timeout" or shown.batch:
            return finding
        finding = self._blamed(finding, shown)
        if not self.shrinks:
            return finding
        plot = error_plot(shown, self.trials.reference, lambda task: self.trials.run(task).target.outcome)
        finding = replace(finding, plot=plot, detail=finding.detail | self._trigger(finding, shown))
        return replace(finding, detail=finding.detail | self._quotes(finding, shown.task))

    def _quotes(self, finding: Finding, task: Task) -> Detail:
        if (
            not (self.tools.probe and self.has_evidence)
            or finding.verdict != "differ"
            or self.trials.witnessed
        ):
            return Detail()
        documentation = self.tools.probe(task.with_call(task.call.parts()[0]).step, False).documentation
        found = quotes(finding, list(sentences_of(documentation, finding.device)))
        return Detail(quotes=found) if found else Detail()

    def _trigger(self, finding: Finding, shown: Comparison) -> Detail:
        """A call that passes by chance would name a false trigger, so an unstable finding gets none."""
        symptom, tried = symptom_of(finding), dict[bytes, Comparison | None]()
        if finding.label or symptom.systemic or symptom.name in ("default", "single precision"):
            return Detail()

        def trial(call: Call) -> Comparison | None:
            return tried.setdefault(call.digest, self.trials.on(call))

        neighbours = passing_neighbours(
            shown.task.call,
            self.trials.task.call,
            symptom.edge,
            finding.detail.get("parameters", ()),
            lambda call: self.trials.passes(trial(call)),
            lambda call: self.trials.reproduces(trial(call)),
            is_slight=symptom.harm == "imprecision",
        )
        detail = Detail(conditions=[neighbour.condition for neighbour in neighbours])
        if finding.op.endswith("item__") and all(
            own[0] in ("rank", "shape", "size") for own in detail["conditions"]
        ):
            index = re.search(r"\[.*\]", shown.target.outcome.expression.partition(" = ")[0])
            detail["conditions"] = [["index", re.sub(r"x\d+", "indices", index[0])]] if index else []
        # An error may give the input's rank as its reason, though other ranks fail for other reasons.
        rank = str(len(shown.task.call.arrays[0].shape)) if shown.task.call.arrays else None
        if not neighbours and re.search(
            rf"\b(dim|rank).*\bgot {rank}\b", finding.detail.get("error_text", "")
        ):
            detail["conditions"] = [["edge", "0-d"] if rank == "0" else ["rank", str(rank)]]
        if neighbours and (nearest := tried[neighbours[0].call.digest]):
            detail["passing"] = describe_spelled(nearest.task.call, nearest.target.outcome.expression)
            is_omitted = neighbours[0].condition[-1] == "omitted" and finding.kind in ("value", "shape")
            with_it = self.trials.on(shown.task.call) if is_omitted else None
            if with_it and with_it.target.outcome.value == nearest.target.outcome.value:
                detail["manner"] = "ignored"
        return detail

    def _logged(self, task: Task) -> Detail:
        assert self.tools.probe
        own = self.trials.reference.task(task.planned) if self.trials.witnessed else task
        with closing(self.trials.faulty_side) as side:
            return evidence(self.finding, own, self.check.form != "output", side, self.tools.probe)

    def _rebuilt_judgement(self) -> Judgement | None:
        """For a finding that did not come again, this rebuilds the judgement that its script is to watch for."""
        finding, detail = self.finding, self.finding.detail
        if "together" in detail or detail.get("wrong") == "reference":
            return None
        if finding.kind is None or finding.kind in ("raises", "accepts"):
            return Judgement(
                finding.verdict, finding.message, [Mismatch(finding.kind, "")] if finding.kind else []
            )
        subject: Subject = "result" if self.check.form == "output" else "grads"
        path = tuple(detail.get("path", ()))
        expected = dict(leaves(self.trials.expected.outcome.value)).get(path)
        in_promise = subject == "result" and self.task.case.promise
        if not isinstance(expected, Array) or "index" not in detail or in_promise:
            return None
        wrong, worst = np.zeros(expected.shape, bool), float(detail["worst"])
        wrong[tuple(detail["index"])] = True
        found = Discrepancy(finding.kind, wrong, expected.values, worst / 2 if np.isfinite(worst) else 0.0)
        return Judgement("differ", finding.message, [Mismatch(finding.kind, "", subject, path, None, found)])

    def for_call_file(self, task: Task) -> Call:
        """The call for a call file, which names its spelling unless that is the first."""
        first = self.side.tasks_of(replace(task.planned, from_file=False))[0]
        return (
            task.call if task.spelling == first.spelling else replace(task.call, spelling=task.spelling or "")
        )

    def _blamed(self, finding: Finding, shown: Comparison) -> Finding:
        native = self.tools.native() if self.check.asks_native and not self.trials.witnessed else None
        if native is None:
            return finding
        at_fault, why = blame(finding, shown, native)
        return replace(finding, blame=f"{at_fault}: {why}", detail=finding.detail | {"at_fault": at_fault})
