"""A run from start to end: cases, calls, plan, workers, outcomes, judge, results, findings."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from difftest._compare.known import Known, Rule, load_rules
from difftest._data.case import Case
from difftest._data.errors import UsageError
from difftest._data.findings import Finding
from difftest._data.outcomes import Target
from difftest._data.results import Result
from difftest._plan.catalogue import shipped_rule_files
from difftest._plan.selection import Plan, Selection, group_of
from difftest._report.tally import Tally
from difftest._run.conclusion import Conclusion
from difftest._run.executors import Executor, Local, Work
from difftest._run.options import Options
from difftest._run.recording import Recording
from difftest._store.run_writer import Store, check_replaceable, next_folder
from difftest._store.stored_run import FORMAT, StoredRun
from difftest._workers.backends import entry_points

INTERRUPTED = 130
_THINNED = "compiled modes and the check backward ran a few of each case's samples; --thorough runs them all"


class Progress:
    """Told how the run goes. This one shows nothing."""

    def stage(self, name: str, total: int) -> None: ...

    def advance(self, what: str, results: Iterable[Result] = ()) -> None: ...


@dataclass(frozen=True)
class Ending:
    run: StoredRun
    tally: Tally
    findings: list[Finding]

    @property
    def exit_code(self) -> int:
        return int(self.run.info["exit"])


def rules_for(options: Options) -> list[Rule]:
    paths = [*shipped_rule_files(), *map(Path, options.known_files)] if options.known else []
    return load_rules(paths, [*entry_points(), *options.adapters])


def chosen_devices(
    options: Options, described: Mapping[str, Mapping[str, Any]], problems: list[str]
) -> dict[str, list[str]]:
    """A device that was asked for is a problem where a backend lacks it, unless the reference alone does."""
    for device in options.devices:
        lacking = [name for name, each in described.items() if device not in each["devices"]]
        if lacking and (lacking != [options.reference] or len(described) == 1):
            problems.append(
                f"the device {device} is not present for {', '.join(lacking)}; see `difftest doctor`"
            )
    return {
        name: [device for device in each["devices"] if options.wants("devices", device)]
        for name, each in described.items()
    }


def execute(
    options: Options,
    progress: Progress,
    *,
    cases: Iterable[Case] = (),
    plan: Plan | None = None,
    resumed: StoredRun | None = None,
) -> Ending:
    """Bad input is refused before a call runs, an environment is built or a file is written."""
    recording = None
    if options.against and plan is None:
        plan = recording = _recording_for(options, cases)
        # The cotangents were drawn from the recording's seed.
        options = replace(
            options, seed=recording.recorded.seed, checks=options.checks or recording.recorded.checks
        )
    with contextlib.closing(_executor_for(options, recording)) as executor:
        plan = plan or Selection(options, cases)
        if resumed and resumed.info.get("digest") != plan.digest:
            raise UsageError(
                f"the inputs of the run in {resumed.folder} have changed, so it cannot be resumed"
            )
        rules = rules_for(options)
        baseline = _failures_in(Path(options.baseline)) if options.baseline else set()
        if options.out and not resumed:
            check_replaceable(Path(options.out), "run.json", options.selection)
        with contextlib.closing(Store(Path(options.out) if options.out else next_folder())) as store:
            return _Run(options, plan, rules, baseline, executor, store, progress).carry_out(resumed)


def _recording_for(options: Options, cases: Iterable[Case]) -> Recording:
    selection = Selection(options, cases)
    if selection.files or options.scheduler:
        raise UsageError(
            "--against replays the recording's own calls here, so it takes no call file and no --scheduler"
        )
    names = {case.name for case in selection.cases} if options.selection else None
    return Recording(options, selection.catalogue, names)


def _executor_for(options: Options, recording: Recording | None) -> Executor:
    if options.scheduler:
        from difftest._run.cluster import Cluster

        return Cluster(options)
    return Local(options, recording)


def _failures_in(folder: Path) -> set[tuple[str, ...]]:
    return {
        (*result.key, kind)
        for result in StoredRun.open(folder).results()
        if result.failing
        for kind in result.kinds or [result.verdict]
    }


@dataclass
class _Run:
    options: Options
    plan: Plan
    rules: list[Rule]
    baseline: set[tuple[str, ...]]
    executor: Executor
    store: Store
    progress: Progress

    def carry_out(self, resumed: StoredRun | None) -> Ending:
        started, options = time.monotonic(), self.options
        info: dict[str, Any] = {
            "format": FORMAT,
            "options": options.to_json(),
            "digest": self.plan.digest,
            "reference": str(Target(options.reference)),
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "state": "running",
            "backends": resumed.info["backends"] if resumed else {},
            "targets": [],
            "notes": self.executor.notes,
            "problems": self.executor.problems,
            "stale": [],
        }
        run = StoredRun(self.store.folder, info)
        done = self.store.resume(resumed) if resumed else set()
        if not resumed:
            self.store.start(info)
        described = self.executor.start()
        self._require_same_versions(info["backends"], described)
        devices = chosen_devices(options, described, info["problems"])
        places = [
            (name, device, tuple(described[name]["modes"])) for name in described for device in devices[name]
        ]
        info["backends"] = described
        info["targets"] = [
            str(Target(name, device, mode)) for name, device, modes in places for mode in modes
        ]
        if (
            not options.thorough
            and getattr(self.plan, "cases", None)
            and any(set(modes) - {"eager"} for _, _, modes in places)
        ):
            info["notes"].append(_THINNED)
        self.store.write_info(info)

        known = Known(self.rules, described)
        for result in run.results() if done else ():
            known.mark(result)
        conclusion = None
        try:
            if options.reference in described:
                self._assess(self._with_reference(places), done, known)
            conclusion = Conclusion(self.store, run)
            self._investigate(conclusion)
            info["state"] = "finished"
        except KeyboardInterrupt:
            info["state"] = "interrupted"
        finally:
            self.store.stop_adding()
            self.executor.close()
        conclusion = conclusion or Conclusion(self.store, run)
        findings = conclusion.write()
        info["stale"] = [
            {"origin": rule.origin, "reason": rule.reason}
            for rule in known.stale()
            if info["state"] == "finished"
        ]
        info["used_rules"] = sorted(known.used)
        info["seconds"] = round(time.monotonic() - started, 1)
        info["exit"] = (
            conclusion.tally.exit_code(info["problems"]) if info["state"] == "finished" else INTERRUPTED
        )
        self.store.write_info(info)
        return Ending(run, conclusion.tally, findings)

    def _require_same_versions(self, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        for name in before.keys() & now.keys():
            if before[name]["versions"] != now[name]["versions"]:
                raise UsageError(f"{name} has changed since the run began, so it cannot be resumed")

    def _with_reference(
        self, places: list[tuple[str, str, tuple[str, ...]]]
    ) -> list[tuple[str, str, tuple[str, ...]]]:
        """The reference's own crashes are results, whichever modes and devices were chosen."""
        home = (self.options.reference, "cpu")
        own = next((modes for name, device, modes in places if (name, device) == home), ())
        others = [place for place in places if place[:2] != home]
        return [(*home, tuple(dict.fromkeys(("eager", *own)))), *others] if places else []

    def _assess(
        self, places: list[tuple[str, str, tuple[str, ...]]], done: set[tuple[str, str]], known: Known
    ) -> None:
        def works() -> Iterator[Work]:
            for unit in self.plan.units(self.executor.borrow):
                for name, device, modes in places:
                    if left := tuple(
                        mode for mode in modes if (unit.id, str(Target(name, device, mode))) not in done
                    ):
                        yield Work(unit, name, device, left)

        def deliver(unit: str, target: Target, results: list[Result]) -> None:
            marked = [self._against_baseline(known.mark(result)) for result in results]
            self.store.add(unit, str(target), marked)
            self.progress.advance(f"{group_of(unit)} on {target}", marked)

        self.progress.stage(
            "Comparing", self.plan.size * sum(len(modes) for _, _, modes in places) - len(done)
        )
        self.executor.assess(works(), deliver)

    def _against_baseline(self, result: Result) -> Result:
        if result.new and all(
            (*result.key, kind) in self.baseline for kind in result.kinds or [result.verdict]
        ):
            return replace(result, known=True, reason="it is in the baseline")
        return result

    def _investigate(self, conclusion: Conclusion) -> None:
        if not conclusion.new_by_unit:
            return
        units = self.plan.units(
            self.executor.borrow, only={group_of(unit) for unit in conclusion.new_by_unit}
        )
        if not self.options.triage:
            for unit, finding in conclusion.subjects(units):
                conclusion.note_uninvestigated(unit, finding)
            return
        self.progress.stage("Confirming and shrinking", sum(map(len, conclusion.new_by_unit.values())))
        for dossier in self.executor.investigate(conclusion.subjects(units)):
            conclusion.file(dossier, self.options)
            self.progress.advance(dossier.finding.op)
