"""A run of ops from start to end: plan, compare, store, triage."""

import itertools
from collections import defaultdict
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
from difftest._plan.plan import Partition, Plan
from difftest._plan.programs.fuzzing import ProgramFuzzing
from difftest._report.coverage import programs_set_aside, programs_tried
from difftest._report.progress import Progress
from difftest._report.tally import Ending
from difftest._run.conclusion import Conclusion
from difftest._run.executors import Executor, Local, MakeExecutor
from difftest._run.inputs import check_unchanged, input_digests
from difftest._run.job import Assess, Judged, Planned
from difftest._run.life import ActiveRun, checked_out_folder, new_info
from difftest._run.pending import Rerun, covers, not_compared_again
from difftest._run.recorded_plan import RecordedPlan
from difftest._run.scope import baseline_for, chosen_devices, rule_warnings, rules_for, selection_for
from difftest._store.baseline import Baseline
from difftest._store.call_names import CallIdentity
from difftest._store.progress import Part
from difftest._store.run_reader import StoredRun
from difftest._triage.investigate import TriageDepth, TriageReport

_THINNED_NOTE = (
    "compiled modes and the check backward ran a few of each case's samples; --thorough runs them all"
)
_GRAVEST = 20  # causes that are shrunk before the others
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


def _by_device(
    partition: Partition, places: _Places, done: frozenset[Part] = frozenset()
) -> Iterator[Assess]:
    for device in dict.fromkeys(device for _, device in places):
        modes = {name: modes for (name, own), modes in places.items() if own == device}
        yield Assess(partition, device, modes, done)


class _OpRun:
    """The steps of one run of ops, from the start of its backends to its seal."""

    def __init__(
        self, run: ActiveRun, plan: Plan, baseline: Baseline | None, executor: Executor, progress: Progress
    ) -> None:
        self.run, self.info, self.options = run, run.info, run.info.options
        self.plan, self.baseline, self.executor, self.progress = plan, baseline, executor, progress
        self.ops: set[str] = set()  # of the calls planned so far
        self.samples: set[CallIdentity] = set()  # those calls, kept only beside a baseline
        self.planned: dict[Part, tuple[int, ...]] = {}  # each part's position in the plan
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
        info.backends = described = self.executor.start(self.plan)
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

        targets = [str(Target(*place, mode)) for place, modes in places.items() for mode in modes]
        done_by_group: dict[str, set[Part]] = defaultdict(set)
        for part in done:
            done_by_group[group_of(part[0])].add(part)
        positions: dict[str, int] = {}

        def assignments() -> Iterator[Assess]:
            for partition in self.plan.partitions():
                positions.setdefault(partition.group, len(positions))
                yield from _by_device(partition, places, frozenset(done_by_group.get(partition.group, ())))

        self.progress.stage("Comparing", self.plan.size * len(targets) - len(done))
        for message in self.executor.carry_out(assignments()):
            if isinstance(message, Planned):
                self.ops |= message.ops
                self.samples.update(message.calls)
            elif isinstance(message, Judged):
                unit, target = message.unit, str(message.target)
                group, _, number = unit.rpartition("#")
                self.planned[unit, target] = positions[group], int(number), targets.index(target)
                self._store(message)

    def _store(self, judged: Judged) -> None:
        marked = [self.run.known.mark(result) for result in judged.results if not self._is_repeat(result)]
        marked = self.baseline.mark(marked) if self.baseline else marked
        self.run.writer.add(judged.unit, str(judged.target), marked)
        self.progress.advance(f"{group_of(judged.unit)} on {judged.target}", marked)

    def _screen(self, plan: ProgramFuzzing, places: _Places) -> None:
        """Tries the steps of programs alone, so that no time goes to programs that fail by one of them."""
        self.progress.stage("Trying each op alone", len(places))
        # The reference's compiler may take seconds for each call, and the programs will show its faults anyway.
        tried: _Places = {
            place: ("eager",) if place[0] == self.options.reference else _eager_first(modes)
            for place, modes in places.items()
        }
        messages = self.executor.carry_out(_by_device(plan.screening(), tried))
        results = [
            result for message in messages if isinstance(message, Judged) for result in message.results
        ]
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
        seen = (result.unit, *result.key) in self.reference_faults
        self.reference_faults.add((result.unit, *result.key))
        return seen

    def _investigate(self, conclusion: Conclusion) -> None:
        """Gets evidence for every finding, and a confirmed script for each new one. One of each new cause is shrunk."""

        def examine(stage: str, *rounds: Mapping[str, TriageDepth]) -> None:
            if total := sum(map(len, rounds)):
                self.progress.stage(stage, total)
            assignments = (conclusion.assignments(self.plan, depths) for depths in rounds)
            for message in self.executor.carry_out(itertools.chain.from_iterable(assignments)):
                if isinstance(message, TriageReport):
                    conclusion.add_report(message)
                    self.progress.advance(message.finding.op)

        examine("Looking for causes", dict.fromkeys(conclusion.findings, "evidence"))
        new = {id for id, finding in conclusion.findings.items() if not finding.known}
        unconfirmed = unshrunk = new if self.options.triage else set()
        # Shrinking may split a cause or give it another best finding, which is then shrunk in turn.
        while unshrunk and (leaders := [id for id in conclusion.leaders() if id in unshrunk]):
            # The plan yields its calls in its own order, so the gravest causes go first as a round of their own.
            gravest: dict[str, TriageDepth] = dict.fromkeys(leaders[:_GRAVEST], "shrink")
            rest: dict[str, TriageDepth] = dict.fromkeys(leaders[_GRAVEST:], "shrink")
            others: dict[str, TriageDepth] = dict.fromkeys(unconfirmed.difference(leaders), "confirm")
            examine("Confirming and shrinking", gravest, rest | others)
            unconfirmed, unshrunk = set(), unshrunk.difference(leaders)
