"""A run of ops from start to end: plan, compare, store, triage."""

import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from difftest._data.case import Case
from difftest._data.errors import IncompleteError, UsageError
from difftest._data.manifests import RunKind, StaleRule
from difftest._data.options import Options
from difftest._data.outcomes import BackendInfo, Device, Mode, Target
from difftest._data.results import Result
from difftest._data.tasks import group_of
from difftest._plan.programs.fuzzing import ProgramFuzzing
from difftest._plan.selection import Plan
from difftest._report.coverage import programs_set_aside, programs_tried
from difftest._report.progress import Progress
from difftest._report.tally import Ending
from difftest._run.conclusion import Conclusion
from difftest._run.executors import Executor, Local, MakeExecutor
from difftest._run.inputs import check_unchanged, input_digests
from difftest._run.life import ActiveRun, checked_out_folder, new_info
from difftest._run.pending import Rerun, covers, not_compared_again
from difftest._run.recorded_plan import RecordedPlan
from difftest._run.scope import baseline_for, chosen_devices, rule_warnings, rules_for, selection_for
from difftest._run.session import Work
from difftest._store.baseline import Baseline
from difftest._store.call_names import CallIdentity
from difftest._store.progress import Part
from difftest._store.run_reader import StoredRun
from difftest._triage.investigate import TriageDepth

_THINNED_NOTE = (
    "compiled modes and the check backward ran a few of each case's samples; --thorough runs them all"
)
_GRAVEST = 20  # causes that are shrunk before the others
_REPEATS_LOCK = threading.Lock()
_Places = dict[tuple[str, Device], Sequence[Mode]]  # the modes to run on each backend and device


def execute(
    options: Options,
    progress: Progress,
    make_executor: MakeExecutor = Local,
    *,
    cases: Sequence[Case] = (),
    plan: Plan | None = None,
    kind: RunKind = "ops",
    resumed: StoredRun | None = None,
    rerun: Rerun | None = None,
) -> Ending:
    """Makes a run of ops. Bad input is refused before a call runs, an environment is built or a file is written."""
    recording = None
    if options.against and plan is None:
        selection = selection_for(options, cases)
        if selection.files or options.scheduler:
            raise UsageError(
                "--against replays the recording's calls here, so it takes no call file and no --scheduler"
            )
        plan = recording = RecordedPlan(options, selection)
        # The cotangents were drawn from the recording's seed.
        recorded = recording.info.options
        options = replace(options, seed=recorded.seed, checks=options.checks or recorded.checks)
    with closing(make_executor(options, recording)) as executor:
        plan = plan or selection_for(options, cases)
        rules, baseline = rules_for(options), baseline_for(options)
        info = new_info(options, kind, (case.folder for case in cases))
        info.digest, info.inputs = plan.digest, input_digests(options, plan, rules)
        info.notes, info.problems = executor.notes, executor.problems
        info.notes += [f"warning: {warning}" for warning in rule_warnings(rules, plan.catalogue)]
        if rerun:
            info.pending_options, info.pending_findings = rerun.options, rerun.findings
        if resumed:
            check_unchanged(resumed, info)
            info.judging = resumed.info.judging
        with ActiveRun(info, checked_out_folder(options, kind), rules) as run:
            return _OpRun(run, plan, baseline, executor, progress).carry_out(resumed, rerun)


def _eager_first(modes: Iterable[Mode]) -> tuple[Mode, ...]:
    return ("eager", *(mode for mode in modes if mode != "eager"))


def _with_reference_ahead(works: Iterable[Work], reference: str) -> Iterator[Work]:
    """Puts the reference one unit ahead of the other backends, so that they need not wait for its outcomes."""
    waiting: list[Work] = []
    for _, of_unit in itertools.groupby(works, lambda work: work.unit.id):
        own = list(of_unit)
        yield from (work for work in own if work.backend == reference)
        yield from waiting
        waiting = [work for work in own if work.backend != reference]
    yield from waiting


class _OpRun:
    """The steps of one run of ops, from the start of its backends to its seal."""

    def __init__(
        self, run: ActiveRun, plan: Plan, baseline: Baseline | None, executor: Executor, progress: Progress
    ) -> None:
        self.run, self.info, self.options = run, run.info, run.info.options
        self.plan, self.baseline, self.executor, self.progress = plan, baseline, executor, progress
        self.ops: set[str] = set()  # of the calls planned so far
        self.samples: set[CallIdentity] = set()  # those calls, kept only beside a baseline
        self.planned: dict[Part, int] = {}  # each part's position in the plan
        self.reference_faults: set[tuple[str, ...]] = set()  # the reference's faults that targets have shown

    def carry_out(self, resumed: StoredRun | None, rerun: Rerun | None) -> Ending:
        run, info, done = self.run, self.info, set[Part]()
        # In a new folder the run is on record at once. An earlier run stays until the backends have started.
        replaces = bool(rerun) or (run.stored.folder / "run.json").exists()
        if not replaces:
            run.writer.start(info)
        earlier = resumed.info.backends if resumed else {}
        places = self._start_backends(earlier)
        if replaces:
            self._check_can_start({finding.backend for finding in rerun.findings} if rerun else set(earlier))
        if resumed:
            done = run.writer.resume(resumed, info)
        elif replaces:
            run.writer.start(info, rerun.calls if rerun else "")
        run.writer.write_info(info)
        # The results that are kept have used rules and shown faults of the reference, as new ones would.
        for result in run.stored.results() if done else ():
            run.known.mark(result)
            self._is_repeat(result)
        with closing(self.executor), run.comparing():
            if self.options.reference in info.backends and places:
                self._assess(places, done)
            self._investigate(run.conclusion)
            info.stale = [StaleRule(rule.origin, rule.reason) for rule in run.known.stale()]
        if info.state == "finished":
            self._note_coverage()
        return replace(run.seal(), planned=self.planned)

    def _note_coverage(self) -> None:
        run, info, results = self.run, self.info, self.run.stored.results
        if isinstance(self.plan, ProgramFuzzing):
            info.notes += [programs_tried(results()), *programs_set_aside(results())]
        still_pending = list(not_compared_again(info, results())) if info.is_rerun else []
        run.note_gaps(not (self.options.shard or info.is_rerun), still_pending, self.ops)
        if self.baseline:
            info.lost = self.baseline.lost(results, info, self.samples)
            if damage := self.baseline.damage:
                (info.notes if run.exit_code else info.problems).append(f"the baseline's {damage}")
        is_answered = run.exit_code in (0, 1) and not still_pending
        if is_answered and info.pending_options and covers(self.options, info.pending_options):
            info.pending_options, info.pending_findings = None, []

    def _check_can_start(self, needed: set[str]) -> None:
        """Keeps an earlier run from being replaced by one that lacks the backends of its findings."""
        info, reference = self.info, self.options.reference
        has_target = any(not target.startswith(f"{reference}-") for target in info.targets)
        absent = {reference, *needed.intersection(self.options.backends)} - info.backends.keys()
        if info.problems and (absent or not has_target):
            raise IncompleteError(f"{'; '.join(info.problems)}. The earlier run is left as it was")

    def _start_backends(self, before: Mapping[str, BackendInfo]) -> _Places:
        info = self.info
        info.backends = described = self.executor.start()
        for name in before.keys() & described.keys():
            if before[name].versions != described[name].versions:
                raise UsageError(f"{name} has changed since the run began, so it cannot be resumed")
        devices = chosen_devices(self.options, described, info.problems)
        places: _Places = {
            (name, device): backend.modes for name, backend in described.items() for device in devices[name]
        }
        info.targets = [str(Target(*place, mode)) for place, modes in places.items() for mode in modes]
        if self.plan.thinned and any(set(modes) - {"eager"} for modes in places.values()):
            info.notes.append(_THINNED_NOTE)
        return places

    def _assess(self, places: _Places, done: set[Part]) -> None:
        # The reference runs first, and always in eager mode on the CPU, since its own crashes are results too.
        reference_place: tuple[str, Device] = (self.options.reference, "cpu")
        places = {reference_place: [], **places}
        places[reference_place] = _eager_first(places[reference_place])
        if isinstance(self.plan, ProgramFuzzing):
            self._screen(self.plan, places)

        def works() -> Iterator[Work]:
            for unit in self.plan.units(self.executor):
                self.ops.update(planned.call.op for planned in unit.calls)
                self.samples.update(planned.identity for planned in unit.calls if self.baseline)
                for place, modes in places.items():
                    parts = {mode: (unit.id, str(Target(*place, mode))) for mode in modes}
                    if left := tuple(mode for mode in modes if parts[mode] not in done):
                        for mode in left:
                            self.planned[parts[mode]] = len(self.planned)
                        yield Work(unit, *place, left)

        def deliver(unit: str, target: Target, results: list[Result]) -> None:
            marked = [self.run.known.mark(result) for result in results if not self._is_repeat(result)]
            marked = self.baseline.mark(marked) if self.baseline else marked
            self.run.writer.add(unit, str(target), marked)
            self.progress.advance(f"{group_of(unit)} on {target}", marked)

        self.progress.stage("Comparing", self.plan.size * sum(map(len, places.values())) - len(done))
        # With one job nobody waits for the reference, and running ahead would only delay the first results.
        is_serial = self.options.jobs == 1
        ordered = works() if is_serial else _with_reference_ahead(works(), self.options.reference)
        self.executor.assess(ordered, deliver)

    def _screen(self, plan: ProgramFuzzing, places: _Places) -> None:
        """Tries the steps of programs alone, so that no time goes to programs that fail by one of them."""
        unit, results = plan.screening(), list[Result]()
        self.progress.stage("Trying each op alone", len(places))
        # The reference's compiler may take seconds for each call, and the programs will show its faults anyway.
        works = (
            Work(unit, name, device, ("eager",) if name == self.options.reference else _eager_first(modes))
            for (name, device), modes in places.items()
        )
        self.executor.assess(works, lambda _, __, found: results.extend(found))
        if ops := plan.avoid(results):
            self.executor.notes.append(
                f"programs leave out the forms of these ops that are wrong alone: {', '.join(ops)}"
            )

    def _is_repeat(self, result: Result) -> bool:
        """Whether this fault of the reference was seen before. It is noted as seen.

        A fault of the reference shows against every target that is right, and only the first such result is kept.
        """
        if "witness" not in result.detail:
            return False
        with _REPEATS_LOCK:
            seen = (result.unit, *result.key) in self.reference_faults
            self.reference_faults.add((result.unit, *result.key))
        return seen

    def _investigate(self, conclusion: Conclusion) -> None:
        """Gets evidence for every finding, and a confirmed script for each new one. One of each new cause is shrunk."""

        def examine(stage: str, *rounds: Mapping[str, TriageDepth]) -> None:
            if total := sum(map(len, rounds)):
                self.progress.stage(stage, total)
            requests = (conclusion.requests(self.plan, self.executor, depths) for depths in rounds)
            for triaged in self.executor.investigate(itertools.chain.from_iterable(requests)):
                conclusion.add_report(triaged)
                self.progress.advance(triaged.finding.op)

        examine("Looking for causes", dict.fromkeys(conclusion.findings, "evidence"))
        new = {id for id, finding in conclusion.findings.items() if not finding.known}
        unconfirmed = unshrunk = new if self.options.triage else set()
        # Shrinking may split a cause or give it another best finding, which is then shrunk in turn.
        while unshrunk and (leaders := [id for id in conclusion.leaders() if id in unshrunk]):
            # The plan yields its calls in its own order, so the gravest causes go first as a round of their own.
            gravest: dict[str, TriageDepth] = dict.fromkeys(leaders[:_GRAVEST], "shrink")
            rest: dict[str, TriageDepth] = dict.fromkeys(leaders[_GRAVEST:], "shrink")
            others: dict[str, TriageDepth] = dict.fromkeys(unconfirmed.difference(leaders), "confirm")
            examine("Confirming and shrinking", gravest, rest, others)
            unconfirmed, unshrunk = set(), unshrunk.difference(leaders)
