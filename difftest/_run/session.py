"""Wires a run's backends to runners, comparers and triage."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial

from difftest._checks.builtin import grad
from difftest._checks.check import Check
from difftest._checks.comparer import Comparer, batch_is_like_eager, checks_for
from difftest._checks.sides import Reference, Side
from difftest._data.calls import Call
from difftest._data.findings import Finding
from difftest._data.folders import folders_here
from difftest._data.options import Options
from difftest._data.outcomes import BackendInfo, Device, Mode, Outcome, Probe, Target
from difftest._data.results import Result
from difftest._data.steps import Step
from difftest._data.tasks import MEASURE, Task, Unit
from difftest._execute.caching import BackendCache, CachedTogether
from difftest._execute.runner import Runner, Shared
from difftest._execute.stack import runners_for
from difftest._run.recorded_plan import RecordedPlan
from difftest._run.reference_cache import ReferenceCache
from difftest._triage.investigate import TriageReport, TriageRequest, TriageTools, examine
from difftest._workers import backends
from difftest._workers.backend_manager import BackendManager
from difftest._workers.backends import Backend
from difftest._workers.databases import Databases
from difftest._workers.pool import LONGER_LIMIT
from difftest._workers.probing import probe
from difftest._workers.running_scripts import run_script

_HANG_SECONDS = 3  # enough for a call that is known to hang to reach the primitive in which it does


@dataclass(frozen=True)
class Work:
    """A unit on one backend and device. Its modes stay on one machine, since batching learns from eager mode."""

    unit: Unit
    reference: Reference  # which all the work on that unit shares
    backend: str
    device: Device
    modes: tuple[Mode, ...]


Stage = Callable[[], Iterator[tuple[Target, list[Result]]]]  # runs some modes of a piece of work


def _to_measure(side: Side, task: Task) -> Task:
    """The call with its backward pass, which may need larger tensors than the call itself."""
    has_gradient = grad.CHECK.offered_by(side.adapter) and grad.CHECK.applies(task.planned)
    [whole] = grad.CHECK.tasks(side, "eager", [task]) if has_gradient else [task]
    return replace(whole if isinstance(whole, Task) else task, check=MEASURE)


class Session:
    """A run's backends. It holds processes, so close it. `problems` make the run incomplete; `notes` are only shown."""

    def __init__(self, options: Options, recording: RecordedPlan | None = None) -> None:
        self.options, self.recording = options, recording
        settings = options.timeout, options.tuned, options.verbose, options.workers_per_card
        self.manager = BackendManager(options.backends, self.find, *settings)
        self._databases = Databases(self.manager)
        self.notes, self.problems = self._databases.notes, list[str]()
        self.cache = ReferenceCache(options)

    def find(self, name: str, python: str | None = None) -> Backend:
        pythons = {name: python} if python else self.options.python
        return backends.find(name, pythons, self.options.adapters, {"inductor": self.options.inductor})

    def start(self) -> dict[str, BackendInfo]:
        """Describes the backends that started. Each of the others is a problem."""
        self.manager.start(install=self.options.install)
        failures = self.manager.failures
        self.problems += [f"the backend {name} did not start: {error}" for name, error in failures.items()]
        started = (backend for backend in self.manager.backends.values() if backend.name not in failures)
        described = {backend.name: replace(backend.info, modes=self.modes_of(backend)) for backend in started}
        return {**(self.recording.backends if self.recording else {}), **described}

    def launch_referee(self) -> None:
        """A large run will need it, and would otherwise wait for its imports then."""
        if kind := backends.with_role("referee"):
            self.manager.launch_helper(kind)

    def close(self) -> None:
        self.manager.close()
        self.cache.close()

    def borrow(self, kind: str, database: str, op: str) -> list[Call]:
        return self._databases.borrow(kind, database, op)

    def outputs(self, unit: Unit) -> list[Outcome]:
        return self.outputs_on(self._reference_backend(unit), unit)

    def outputs_on(self, backend: Backend, unit: Unit) -> list[Outcome]:
        backend_cache = self.cache.backend_cache(backend)
        with closing(self.side(backend, "cpu", backend_cache=backend_cache, under_test=False)) as side:
            tasks = [side.tasks_of(planned)[0] for planned in unit.calls]
            return side.runners["eager"].run(
                [_to_measure(side, own) if own.planned.measured else own for own in tasks]
            )

    def _reference_backend(self, unit: Unit) -> Backend:
        """The run's reference, unless the unit's case names its own, as one for a NumPy-style function does."""
        own = unit.calls[0].case.reference
        return (own and self.manager.helper(own)) or self.manager.backends[self.options.reference]

    def modes_of(self, backend: Backend) -> list[Mode]:
        if backend.name == self.options.reference and not self.options.self_check:
            return []
        return [mode for mode in backend.adapter.modes if self.options.wants("modes", mode)]

    def side(
        self,
        backend: Backend,
        device: Device,
        fresh: Container[Mode] = (),
        batch: bool = False,
        eager: Runner | None = None,
        backend_cache: BackendCache | None = None,
        under_test: bool = True,
    ) -> Side:
        alike = batch_is_like_eager if batch else None
        runners = runners_for(
            self.manager.pool, backend.name, device, fresh, alike, eager, backend_cache, under_test
        )
        return Side(backend.name, backend.info, backend.adapter, device, runners, self.options.seed)

    def side_for_unit(
        self, name: str, device: Device, eager: Runner | None = None, under_test: bool = True
    ) -> Side:
        # An op may corrupt its process, so each unit gets a new eager worker. On an accelerator that would cost seconds.
        fresh: list[Mode] = ["eager"] if device == "cpu" else []
        backend = self.manager.backends[name]
        return self.side(backend, device, fresh, self.options.batch, eager, under_test=under_test)

    def reference(self, unit: Unit, fresh: Container[Mode] = (), cached: bool = True) -> Reference:
        def shared(backend: Backend) -> Side:
            backend_cache = self.cache.backend_cache(backend) if cached else None
            side = self.side(backend, "cpu", fresh, backend_cache=backend_cache, under_test=False)
            return replace(side, runners={mode: Shared(runner) for mode, runner in side.runners.items()})

        @cache
        def formulas() -> Side | None:
            return shared(backend) if kind and (backend := self.manager.helper(kind)) else None

        kind = backends.with_role("referee")
        return Reference(shared(self._reference_backend(unit)), kind, formulas, self.options.self_check)

    def comparer(
        self, unit: Unit, name: str, device: Device, reference: Reference, eager: Runner | None = None
    ) -> Comparer:
        if self.recording and name in self.recording.backends:
            return Comparer(self.recording.side(unit, name, device), reference)
        if (name, device) != (reference.side.name, "cpu"):
            return Comparer(self.side_for_unit(name, device, eager), reference)
        # The reference has run the unit in eager mode already, so its own compiled modes take those outcomes.
        side = self.side_for_unit(name, device, reference.side.runners["eager"], under_test=False)
        if backend_cache := self.cache.backend_cache(self.manager.backends[name]):
            settings = self.options.checks, self.options.batch, self.options.seed
            compiled: dict[Mode, Runner] = {
                mode: CachedTogether(runner, backend_cache, mode, unit, settings)
                for mode, runner in side.runners.items()
                if mode != "eager"
            }
            side = replace(side, runners={**side.runners, **compiled})
        return Comparer(side, reference)

    def judged(self, comparer: Comparer, unit: Unit, mode: Mode, checks: Sequence[Check]) -> list[Result]:
        """The comparer's results. The reference's outcomes for the calls that fail are kept out of the cache."""
        results = comparer.results(unit, mode, checks)
        self.cache.evict_failing(unit, results)
        if isinstance(runner := comparer.side.runners[mode], CachedTogether):
            runner.settle(any(result.failing for result in results))
        return results

    def results(self, work: Work) -> Iterator[tuple[Target, list[Result]]]:
        return (part for stage in self.stages(work) for part in stage())

    def stages(self, work: Work) -> list[Stage]:
        """The work, split by mode. The first stage must end before the others start, since they reuse its eager outcomes."""
        unit, reference, name, device = work.unit, work.reference, work.backend, work.device

        def stage(modes: Sequence[Mode], eager: Runner | None) -> Iterator[tuple[Target, list[Result]]]:
            with closing(self.comparer(unit, name, device, reference, eager)) as comparer:
                for mode in modes:
                    chosen = checks_for(comparer.side.adapter, mode, self.options.checks)
                    yield Target(name, device, mode), self.judged(comparer, unit, mode, chosen)

        # The modes of programs stay in one stage, since each mode starts from the last one's reduction of a failing
        # program. A recorded backend runs nothing, so it gains nothing from stages.
        is_recorded = self.recording and name in self.recording.backends
        if is_recorded or any(planned.call.steps for planned in unit.calls):
            return [partial(stage, work.modes, None)]
        eager = Shared(self.side_for_unit(name, device).runners["eager"], users=len(work.modes))
        return [partial(stage, [mode], eager) for mode in work.modes]

    def triaged(self, request: TriageRequest) -> TriageReport:
        return examine(request, self.triage_tools(request.unit, request.finding))

    def triage_tools(self, unit: Unit, finding: Finding) -> TriageTools:
        name, device, mode = finding.place
        backend = self.manager.backends.get(name)
        shared = self.reference(unit)
        # A reference that runs as a helper may have had another name when the results were stored.
        faulty = shared.side.name if "witness" in finding.detail else finding.backend

        def comparer(fresh: bool, batch: bool) -> Comparer:
            # If the reference is at fault, each attempt to reproduce must run it anew, and not reuse its outcomes.
            is_reference = finding.place == Target(self.options.reference)
            blames_reference = is_reference or "witness" in finding.detail
            fresh_modes = [mode] if fresh and is_reference else []
            reference = self.reference(unit, fresh_modes, cached=False) if blames_reference else shared
            if backend is None:
                return self.comparer(unit, name, device, reference)
            under_test = (name, device) != (reference.side.name, "cpu")
            side = self.side(backend, device, [mode] if fresh else [], batch, under_test=under_test)
            return Comparer(side, reference)

        def native() -> Comparer | None:
            kind = backend.adapter.native if backend else ""
            if backend and kind and (below := self.manager.helper(kind, backend.python)):
                return Comparer(self.side(below, device), shared)
            return None

        def probed(step: Step, hangs: bool) -> Probe:
            limit = _HANG_SECONDS if hangs else self.options.timeout * LONGER_LIMIT
            return probe(self.manager.pool, faulty, finding.device, step, limit)

        def script(files: Mapping[str, bytes], in_mode: Mode, observed: str, hangs: bool) -> Outcome:
            pool, limit = self.manager.pool, _HANG_SECONDS if hangs else self.options.timeout * LONGER_LIMIT
            folders = folders_here(
                case.folder
                for planned in unit.calls
                for case in (planned.case, *planned.case.of_steps.values())
            )
            with pool.using(
                (Target(faulty, finding.device, in_mode), "output", "threaded"), 0, None
            ) as worker:
                return run_script(worker, files, folders, observed, limit)

        limits = self.options.shrink_seconds, self.options.timeout * LONGER_LIMIT
        return TriageTools(
            comparer, probed if backend else None, script if backend else None, native, *limits
        )
