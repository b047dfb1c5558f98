"""Joins the shards of a run."""

from __future__ import annotations

import contextlib
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from difftest._data.callfile import read_calls
from difftest._data.errors import UsageError
from difftest._report.bug_report import shown_path
from difftest._run.conclusion import Conclusion
from difftest._run.options import Options
from difftest._run.pipeline import Ending
from difftest._run.reruns import FREE_OPTIONS
from difftest._store.run_writer import Store, check_replaceable, next_folder, writing
from difftest._store.stored_run import StoredRun

# Shards run on several machines, where the same files lie at other paths. The digest vouches for the inputs.
_LOCAL_OPTIONS = (
    *FREE_OPTIONS,
    "shard",
    "selection",
    "python",
    "known_files",
    "cases",
    "baseline",
    "against",
)


def merge_runs(folders: Sequence[Path], out: Path | None) -> Ending:
    runs = [StoredRun.open(folder) for folder in folders]
    problems = _check(runs)
    if out:
        if any(out.resolve() == run.folder.resolve() for run in runs):
            raise UsageError(f"merging into {out} would overwrite one of the shards; choose another --out")
        check_replaceable(out, "run.json")
    used = {origin for run in runs for origin in run.info.get("used_rules", ())}
    info: dict[str, Any] = {
        **runs[0].info,
        "options": {**runs[0].info["options"], "shard": ""},
        "digest": "merged",
        "state": "finished",
        "targets": list(dict.fromkeys(target for run in runs for target in run.info["targets"])),
        "notes": list(dict.fromkeys(note for run in runs for note in run.info["notes"])),
        "problems": list(
            dict.fromkeys([*problems, *(each for run in runs for each in run.info["problems"])])
        ),
        "stale": list(
            {
                rule["origin"]: rule
                for run in runs
                for rule in run.info["stale"]
                if rule["origin"] not in used
            }.values()
        ),
        "used_rules": sorted(used),
        "seconds": round(sum(run.info.get("seconds", 0) for run in runs), 1),
    }
    with contextlib.closing(Store(out.absolute() if out else next_folder())) as store:
        store.start(info)
        store.rewrite(result for run in runs for result in run.results())
        merged = StoredRun(store.folder, info)
        conclusion = Conclusion(store, merged)
        for run in runs:
            _adopt_findings(run, conclusion)
        findings = conclusion.write()
        info["exit"] = conclusion.tally.exit_code(info["problems"])
        store.write_info(info)
    return Ending(merged, conclusion.tally, findings)


def _check(runs: Sequence[StoredRun]) -> list[str]:
    """Refuses what does not belong together, and returns what is missing."""

    def identity(run: StoredRun) -> dict[str, Any]:
        options = {name: value for name, value in run.info["options"].items() if name not in _LOCAL_OPTIONS}
        versions = {name: backend["versions"] for name, backend in run.info["backends"].items()}
        count = Options.from_json(run.info["options"]).shard_numbers[1]
        return {**options, "inputs": run.info["digest"], "versions": versions, "number of shards": count}

    seen: dict[int, Path] = {}
    for run in runs:
        for name, value in identity(run).items():
            if identity(runs[0]).get(name) != value:
                raise UsageError(
                    f"{run.folder} and {runs[0].folder} are not shards of one run: they differ in {name}"
                )
        index = Options.from_json(run.info["options"]).shard_numbers[0] + 1
        if index in seen:
            raise UsageError(f"{run.folder} and {seen[index]} are both shard {index}")
        seen[index] = run.folder
    count = identity(runs[0])["number of shards"]
    missing = [f"shard {index}/{count} is missing" for index in range(1, count + 1) if index not in seen]
    return missing + [
        f"the shard in {run.folder} did not finish" for run in runs if run.info["state"] != "finished"
    ]


def _adopt_findings(run: StoredRun, conclusion: Conclusion) -> None:
    found = run.folder / "found.jsonl"
    calls = list(read_calls(found)) if found.exists() else []
    for finding in run.findings():
        ours = conclusion.findings.get(finding.id)
        # The shard that holds the result which stands for the finding has the right reproducer.
        if ours is None or ours.known or (ours.sample, ours.mode) != (finding.sample, finding.mode):
            continue
        subfolder = Path("findings", finding.id)
        if (run.folder / subfolder).is_dir():
            with writing(conclusion.store.folder):
                shutil.copytree(
                    run.folder / subfolder, conclusion.store.folder / subfolder, dirs_exist_ok=True
                )
        new_file = shown_path(conclusion.store.folder / subfolder / "call.jsonl")
        _, _, flags = finding.command.partition(" --backends ")
        command = f"difftest run {shlex.quote(new_file)} --backends {flags}" if flags else ""
        own = [
            call
            for call in calls
            if call.id.partition("/")[0] == finding.sample
            and finding.op in (call.op, call.case.partition(":")[0])
        ]
        conclusion.adopt(replace(finding, command=command), own)
