"""Will my model port? The results of a traced call file, as a verdict for each phase of the script."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from difftest._data.calls import is_traced
from difftest._data.errors import UsageError
from difftest._data.results import Result
from difftest._data.sentences import first_sentences
from difftest._report.terminal import console
from difftest._report.text import blanked, counted, some
from difftest._store.run_reader import StoredRun
from difftest._trace.tally import TraceTally, tally_path
from difftest._workers.backends import adapter_class, entry_points

SCREEN = 22  # lines, for all backends together
PLAIN_BACKWARD = "plain_backward"
_PHASES = ("forward", "backward", "update", "set-up")
# A call's status in a phase is that of its gravest result there, and the gravest come first.
_STATUSES = ("differs", "is missing", "was not compared", "agrees")


@dataclass
class _Phase:
    name: str
    calls: dict[tuple[str, ...], Result] = field(default_factory=dict)  # the gravest result of each

    def add(self, result: Result) -> None:
        key = (result.op, result.sample, result.meta["source"])
        self.calls[key] = min(self.calls.get(key, result), result, key=_gravity)

    @property
    def gravity(self) -> int:
        return min((_gravity(result)[0] for result in self.calls.values()), default=len(_STATUSES))

    def verdict(self) -> str:
        counts = [
            sum(result.meta["count"] for result in self.calls.values() if _status(result) == status)
            for status in _STATUSES
        ]
        words = ("differing", "missing", "not compared", "agreeing")
        shown = ", ".join(f"{count:,} {word}" for count, word in zip(counts, words, strict=True) if count)
        partly = "is not compared in full" if counts[-1] else "was not compared"
        heading = ("differs", "lacks ops", partly, "agrees")[self.gravity]
        return f"{self.name} {heading} (calls: {shown})"

    def problems(self) -> list[list[Result]]:
        """Groups the calls by op and status. `backward()` itself comes first, and then the commonest."""
        groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in self.calls.values():
            if _status(result) != "agrees":
                groups[_status(result), result.op].append(result)

        def rank(group: list[Result]) -> tuple[object, ...]:
            calls = sum(result.meta["count"] for result in group)
            return _gravity(group[0])[0], group[0].op != PLAIN_BACKWARD, -calls, group[0].op

        return sorted(groups.values(), key=rank)


def show(run: StoredRun) -> None:
    if lines := summary(run):
        console().print("", *lines, sep="\n")


def summary(run: StoredRun) -> list[str]:
    """The verdicts as plain lines. There are none unless the run had a traced call file."""
    backends: dict[str, dict[str, _Phase]] = defaultdict(lambda: {name: _Phase(name) for name in _PHASES})
    failing_backward: dict[str, dict[str, None]] = defaultdict(dict)  # ops that fail only that check
    for result in run.results():
        # The reference has results of its own in its other modes, which do not matter to a port.
        if not is_traced(result.meta) or (
            result.backend == run.info.options.reference and not result.failing
        ):
            continue
        if result.failed_check == "backward":
            failing_backward[result.backend].update({result.op: None} if result.failing else {})
        else:
            backends[result.backend][_phase_of(result)].add(result)
    if not backends:
        return []
    lines = ["Will the model port?", *_not_recorded(run)]
    lines_left = (SCREEN - len(lines)) // len(backends)
    for name in sorted(
        backends, key=lambda name: (min(phase.gravity for phase in backends[name].values()), name)
    ):
        lines += _backend_lines(name, backends[name], list(failing_backward[name]), run, lines_left)
    return [blanked(line).replace("\n", " ") for line in lines]


def _phase_of(result: Result) -> str:
    meta = result.meta
    if result.failed_check == "grad":
        return "backward"
    if meta.get("phase") in _PHASES:
        return str(meta["phase"])
    # A trace of the first release names no phases, so they are inferred from the user's line.
    code = str(meta.get("code", ""))
    return "update" if ".step(" in code else "forward" if meta.get("module") or "loss" in code else "set-up"


def _not_recorded(run: StoredRun) -> Iterator[str]:
    for name in run.info.options.selection:
        # The tally is optional: the call file may have been copied here without it.
        if str(name).endswith(".jsonl") and tally_path(Path(name)).is_file():
            try:
                tally = TraceTally.read(tally_path(Path(name)))
            except UsageError as error:
                yield str(error)
                continue
            if not tally.complete:
                yield "The script was killed, so its later calls were not recorded."
            if ops := dict.fromkeys(entry["op"] for entry in tally.unrecorded):
                yield f"Not recorded, and so not compared: {some(ops, 6)}. {tally_path(Path(name)).name} says why."


def _status(result: Result) -> str:
    if result.failing:
        return "differs"
    if result.verdict == "unsupported":
        return "is missing"
    # The model's own call did not raise, so a call that both sides reject was not replayed as it ran.
    return "agrees" if result.compared else "was not compared"


def _gravity(result: Result) -> tuple[int, bool]:
    return _STATUSES.index(_status(result)), result.mode != "eager"


def _backend_lines(
    name: str, phases: dict[str, _Phase], failing_backward: list[str], run: StoredRun, lines_left: int
) -> list[str]:
    ranked = sorted((phase for phase in phases.values() if phase.calls), key=lambda phase: phase.gravity)
    blocks = {phase.name: [f"{name}: {phase.verdict()}"] for phase in ranked}
    if absent := [phase.name for phase in phases.values() if not phase.calls]:
        blocks[""] = [f"{name}: nothing of the {' or '.join(absent)} was recorded and compared"]
    if failing_backward:
        hint = "With a private switch that the script does not set, backward() still fails for"
        blocks.setdefault("backward", []).append(f"  {hint} {some(failing_backward, 4)}.")
    lines_left -= sum(map(len, blocks.values()))
    problems = {phase.name: phase.problems() for phase in ranked if phase.problems()}
    lines_left -= len(problems)  # Each phase keeps a line for the ops that do not fit.
    # However little room there is, a backend's gravest op is shown with its lines.
    gravest = next(
        (group for groups in problems.values() for group in groups if group[0].op != PLAIN_BACKWARD), None
    )
    for phase, groups in problems.items():
        shown: list[str] = []
        while groups and (
            len(lines := _problem_lines(groups[0], run)) <= lines_left
            or groups[0][0].op == PLAIN_BACKWARD
            or groups[0] is gravest
        ):
            shown, lines_left = shown + lines, lines_left - len(lines)
            groups.pop(0)
        if groups:
            shown.append(f"  {'Also' if shown else 'In'} {_ops_and_places(groups)}.")
        blocks[phase][1:1] = shown
        lines_left += not groups
    return [line for block in blocks.values() for line in block]


def _representative(results: list[Result]) -> Result:
    return min(results, key=lambda result: (_gravity(result), -result.meta["count"], result.sample))


def _place(result: Result) -> str:
    """The file and line that make the call, which are a library's if one stands between."""
    return str(result.meta.get("library") or result.meta["source"]).partition(": ")[0]


def _ops_and_places(groups: list[list[Result]]) -> str:
    """One line for the ops that there is no room for. Only the first has its place, so that the line stays short."""
    first, *others = dict.fromkeys(group[0].op for group in groups)
    return f"{first} at {_place(_representative(groups[0]))}" + (f", {some(others, 5)}" if others else "")


def _problem_lines(results: list[Result], run: StoredRun) -> list[str]:
    result = _representative(results)
    meta, others = result.meta, len({(result.meta["source"], _place(result)) for result in results}) - 1
    module = f" in {meta['module']}" if meta.get("module") else ""
    lines = [
        f"  {_what_is_wrong(result, run)}",
        f"    {meta['source']}{module}: {meta.get('code', '')}".removesuffix(": ")
        + f" (and {counted(others, 'more line')})" * bool(others),
    ]
    return lines + ([f"    through {meta['library']}"] if meta.get("library") else [])


def _what_is_wrong(result: Result, run: StoredRun) -> str:
    if result.op == PLAIN_BACKWARD:
        kind = run.info.backends[result.backend].kind if result.backend in run.info.backends else ""
        kit = adapter_class(kind).models if kind in entry_points() else None
        if kit and kit.backward_advice:
            return f"As the script is written, {kit.backward_advice}."
    first_line = next((line.strip() for line in result.message.splitlines() if line.strip("- ")), "")
    message = first_sentences(first_line, 110)
    what = "both sides rejected the call" if result.rejected else message or result.kind or result.verdict
    spelling = "" if result.spelling == "function" else result.spelling.partition("(")[0]
    named = f"{result.op}, as {spelling}," if spelling else result.op
    named = spelling if spelling.endswith(result.op) else named
    tags = f" [{result.mode}]" * (result.mode != "eager") + " [known]" * result.known
    return f"{named} {_status(result)}: {what}{tags}"
