"""A run from start to end: plan, compare, store, triage."""

import itertools
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from difftest._data.case import Case
from difftest._data.errors import IncompleteError, UsageError
from difftest._data.manifests import INTERRUPTED, JUDGING, RunInfo, StaleRule
from difftest._data.options import Options
from difftest._data.outcomes import BackendInfo, Device, Mode, Target
from difftest._data.results import Result
from difftest._data.tasks import group_of
from difftest._plan.programs.fuzzing import ProgramFuzzing
from difftest._plan.selection import Plan
from difftest._report.progress import Progress
from difftest._report.tally import Ending
from difftest._run.cluster import Cluster
from difftest._run.conclusion import Conclusion
from difftest._run.coverage import note_uncompared, programs_tried
from difftest._run.executors import Executor, Local
from difftest._run.inputs import check_unchanged, input_digests
from difftest._run.owed import PendingFindings, covers, not_compared_again
from difftest._run.recorded_plan import RecordedPlan
from difftest._run.scope import baseline_for, chosen_devices, rule_warnings, rules_for, selection_for
from difftest._run.session import Work
from difftest._store.baseline import Baseline
from difftest._store.call_names import Call
from difftest._store.ownership import check_run_folder
from difftest._store.rules import Rule
from difftest._store.run_reader import StoredRun
from difftest._store.run_writer import RunWriter
from difftest._triage.investigate import Effort
from difftest._triage.known import Known

_THINNED = "compiled modes and the check backward ran a few of each case's samples; --thorough runs them all"
_GRAVEST = 20
_WITNESS_LOCK = threading.Lock()
_Places = dict[tuple[str, Device], list[Mode]]  # the modes to run on each backend and device


def execute(
    options: Options,
    progress: Progress,
    *,
    cases: Iterable[Case] = (),
    plan: Plan | None = None,
    resumed: StoredRun | None = None,
    owed: PendingFindings | None = None,
) -> Ending:
    """Bad input is refused before a call runs, an environment is built or a file is written."""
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
    executor: Executor = Cluster(options) if options.scheduler else Local(options, recording)
    with closing(executor):
        plan = plan or selection_for(options, cases)
        rules, baseline = rules_for(options), baseline_for(options)
        info = RunInfo(options=options, digest=plan.digest, reference=str(Target(options.reference)))
        info.inputs, info.owed = input_digests(options, plan, rules), owed.options if owed else None
        info.owed_findings = owed.findings if owed else []
        out = Path(options.out) if options.out else None
        if resumed:
            check_unchanged(resumed, info)
        if out:
            check_run_folder(out, [*options.selection, *options.cases, *options.known_files])
        with closing(RunWriter(out)) as writer:
            return _Run(options, plan, rules, baseline, executor, writer, progress, owed).carry_out(
                info, resumed
            )


def _with_reference_ahead(works: Iterable[Work], reference: str) -> Iterator[Work]:
    """The reference takes each unit before the others take the last one, so that they need not wait for its answers."""
    waiting: list[Work] = []
    for _, of_unit in itertools.groupby(works, lambda work: work.unit.id):
        own = list(of_unit)
        yield from (work for work in own if work.backend == reference)
        yield from waiting
        waiting = [work for work in own if work.backend != reference]
    yield from waiting


@dataclass
class _Run:
    options: Options
    plan: Plan
    rules: list[Rule]
    baseline: Baseline | None
    executor: Executor
    writer: RunWriter
    progress: Progress
    owed: PendingFindings | None
    ops: set[str] = field(default_factory=set)  # of the calls planned so far
    samples: set[Call] = field(default_factory=set)  # those calls, kept only beside a baseline
    planned: dict[tuple[str, str], int] = field(default_factory=dict)  # see `Ending`
    witnessed: set[tuple[str, ...]] = field(
        default_factory=set
    )  # the reference's faults that targets have shown

    def carry_out(self, info: RunInfo, resumed: StoredRun | None) -> Ending:
        started, options = time.monotonic(), self.options
        info.state, info.started = "running", datetime.now(UTC).isoformat(timespec="seconds")
        info.notes, info.problems = self.executor.notes, self.executor.problems
        info.judging = resumed.info.judging if resumed else JUDGING
        info.notes += [f"warning: {each}" for each in rule_warnings(self.rules, self.plan.catalogue)]
        run, done = StoredRun(self.writer.folder, info), set[tuple[str, str]]()
        # In a new folder the run is on record at once. An earlier run stays until the backends have started.
        replaces = bool(self.owed) or (run.folder / "run.json").exists()
        if not replaces:
            self.writer.start(info)
        places = self._start_backends(info, resumed.info.backends if resumed else {})
        if replaces:
            needed = self.owed.backends if self.owed else set(resumed.info.backends if resumed else ())
            self._check_can_start(info, needed)
        if resumed:
            done = self.writer.resume(resumed, info)
        elif replaces:
            self.writer.start(info, self.owed.calls if self.owed else "")
        self.writer.write_info(info)
        known = Known(self.rules, info.backends)
        for result in run.results() if done else ():
            known.mark(result)
            self._is_repeat(result)
        conclusion = None
        try:
            if options.reference in info.backends and places:
                self._assess(places, done, known)
            conclusion = Conclusion(self.writer, run)
            self._investigate(conclusion)
            info.stale = [StaleRule(rule.origin, rule.reason) for rule in known.stale()]
            info.state = "finished"
        except KeyboardInterrupt:
            info.state = "interrupted"
        finally:
            self.writer.stop_adding()
            self.executor.close()
        conclusion, again = conclusion or Conclusion(self.writer, run), list[str]()
        if info.state == "finished":
            if isinstance(self.plan, ProgramFuzzing):
                info.notes.append(programs_tried(run.results()))
            again = list(not_compared_again(info, run.results())) if self.owed else []
            info.unmet = [*conclusion.tally.required.unmet(not (options.shard or self.owed)), *again]
            note_uncompared(info, conclusion.tally, self.ops)
            info.lost = self.baseline.lost(run.results, info, self.samples) if self.baseline else []
            if self.baseline and self.baseline.damage:
                would_pass = conclusion.tally.exit_code(info) == 0
                (info.problems if would_pass else info.notes).append(f"the baseline's {self.baseline.damage}")
        info.exit = conclusion.tally.exit_code(info) if info.state == "finished" else INTERRUPTED
        if info.owed and info.exit in (0, 1) and covers(options, info.owed) and not again:
            info.owed, info.owed_findings = None, []
        findings, causes = conclusion.write()
        info.used_rules, info.seconds = sorted(known.used), round(time.monotonic() - started, 1)
        self.writer.finish(info)
        return Ending(run, conclusion.tally, findings, causes, info.exit, self.planned)

    def _check_can_start(self, info: RunInfo, needed: set[str]) -> None:
        """An earlier run's findings must not give way to a run that will not look at them."""
        reference = self.options.reference
        has_target = any(not each.startswith(f"{reference}-") for each in info.targets)
        absent = {reference, *needed.intersection(self.options.backends)} - info.backends.keys()
        if info.problems and (absent or not has_target):
            raise IncompleteError(f"{'; '.join(info.problems)}. The earlier run is left as it was")

    def _start_backends(self, info: RunInfo, before: Mapping[str, BackendInfo]) -> _Places:
        info.backends = described = self.executor.start()
        for name in before.keys() & described.keys():
            if before[name].versions != described[name].versions:
                raise UsageError(f"{name} has changed since the run began, so it cannot be resumed")
        devices = chosen_devices(self.options, described, info.problems)
        places = {(name, device): each.modes for name, each in described.items() for device in devices[name]}
        info.targets = [str(Target(*place, mode)) for place, modes in places.items() for mode in modes]
        if self.plan.thinned and any(set(modes) - {"eager"} for modes in places.values()):
            info.notes.append(_THINNED)
        return places

    def _assess(self, places: _Places, done: set[tuple[str, str]], known: Known) -> None:
        # The reference runs first, and always in eager mode on the CPU, since its own crashes are results too.
        home: tuple[str, Device] = (self.options.reference, "cpu")
        places = {home: [], **places}
        places[home] = ["eager", *(mode for mode in places[home] if mode != "eager")]

        if isinstance(self.plan, ProgramFuzzing):
            self._screen(self.plan, places)

        def works() -> Iterator[Work]:
            for unit in self.plan.units(self.executor.borrow):
                self.ops.update(each.call.op for each in unit.calls)
                self.samples.update(each.identity for each in unit.calls if self.baseline)
                for place, modes in places.items():
                    if left := tuple(
                        mode for mode in modes if (unit.id, str(Target(*place, mode))) not in done
                    ):
                        for mode in left:
                            self.planned[unit.id, str(Target(*place, mode))] = len(self.planned)
                        yield Work(unit, *place, left)

        def deliver(unit: str, target: Target, results: list[Result]) -> None:
            marked = [known.mark(result) for result in results if not self._is_repeat(result)]
            marked = self.baseline.mark(marked) if self.baseline else marked
            self.writer.add(unit, str(target), marked)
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
            Work(
                unit,
                name,
                device,
                ("eager", *(mode for mode in modes if mode != "eager" and name != self.options.reference)),
            )
            for (name, device), modes in places.items()
        )
        self.executor.assess(works, lambda _, __, found: results.extend(found))
        if ops := plan.avoid(results):
            self.executor.notes.append(
                f"programs leave out the forms of these ops that are wrong alone: {', '.join(ops)}"
            )

    def _is_repeat(self, result: Result) -> bool:
        """Every target that is right shows the same fault of the reference, and it is kept once."""
        if "witness" not in result.detail:
            return False
        with _WITNESS_LOCK:
            seen = (result.unit, *result.key) in self.witnessed
            self.witnessed.add((result.unit, *result.key))
        return seen

    def _investigate(self, conclusion: Conclusion) -> None:
        """Every finding gets the evidence that joins it, and a confirmed script. One of each cause is shrunk."""

        def examine(stage: str, *rounds: Mapping[str, Effort]) -> None:
            if total := sum(map(len, rounds)):
                self.progress.stage(stage, total)
            requests = (conclusion.requests(self.plan, self.executor.borrow, each) for each in rounds)
            for triaged in self.executor.investigate(itertools.chain.from_iterable(requests)):
                conclusion.file(triaged)
                self.progress.advance(triaged.finding.op)

        examine("Looking for causes", dict.fromkeys(conclusion.findings, "glance"))
        unconfirmed = {
            id for id, each in conclusion.findings.items() if not each.known and self.options.triage
        }
        unshrunk = set(unconfirmed)
        # What shrinking and blaming show may part a cause, or give it another best finding.
        while unshrunk and (leaders := [id for id in conclusion.leaders() if id in unshrunk]):
            # The plan yields its calls in its own order, so the gravest causes go first as a round of their own.
            rounds: list[Mapping[str, Effort]] = [
                dict.fromkeys(each, "shrink") for each in (leaders[:_GRAVEST], leaders[_GRAVEST:])
            ]
            examine(
                "Confirming and shrinking", *rounds, dict.fromkeys(unconfirmed.difference(leaders), "confirm")
            )
            unconfirmed, unshrunk = set(), unshrunk.difference(leaders)
