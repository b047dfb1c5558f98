"""`difftest merge`: joins the shards of a run."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from difftest._data.callfile import read_calls
from difftest._data.calls import Call
from difftest._data.errors import UsageError
from difftest._data.folders import key_of
from difftest._data.options import Trait
from difftest._report.tally import Ending
from difftest._run.conclusion import Conclusion
from difftest._run.inputs import TENSORS
from difftest._run.life import ActiveRun
from difftest._source.scripts import DATA_FILE, SCRIPT
from difftest._store.ledger import data_of
from difftest._store.ownership import check_run_folder
from difftest._store.run_reader import StoredRun

T = TypeVar("T")


def merge_runs(folders: Sequence[Path], out: Path | None) -> Ending:
    runs = [StoredRun.open(folder) for folder in folders]
    problems, shards = _check(runs), [run.info for run in runs]
    # The calls are read first, so that a damaged shard is refused before an earlier run in `out` is replaced.
    found = [_found_in(run) for run in runs]
    for run in runs:
        if run.info.kind in ("model", "models"):
            raise UsageError(f"{run.folder} was made by `difftest model`, which has no shards")
    if out:
        if any(out.resolve() == run.folder.resolve() for run in runs):
            raise UsageError(f"merging into {out} would overwrite one of the shards; choose another --out")
        check_run_folder(out)
    used = _joined(shard.used_rules for shard in shards)
    info = replace(
        shards[0],
        options=replace(shards[0].options, shard=""),
        kind="merged",
        targets=_joined(shard.targets for shard in shards),
        notes=_joined(shard.notes for shard in shards),
        problems=_joined(
            [
                problems,
                *([line for line in shard.problems if line not in shard.uncompared] for shard in shards),
            ]
        ),
        lost=[line for shard in shards for line in shard.lost],
        seals={},
        folders={key: folder for shard in reversed(shards) for key, folder in shard.folders.items()},
        pending_options=None,
        pending_findings=[],
        judging=min(shard.judging for shard in shards),
        stale=[rule for rule in _joined(shard.stale for shard in shards) if rule.origin not in used],
        used_rules=sorted(used),
        seconds=round(sum(shard.seconds or 0 for shard in shards), 1),
    )
    with ActiveRun(info, out) as merged:
        info.folders[key_of(str(merged.writer.folder))] = str(merged.writer.folder)
        merged.writer.start(info)
        merged.writer.rewrite(result for run in runs for result in run.results())
        for run, calls in zip(runs, found, strict=True):
            _adopt_findings(run, calls, merged.conclusion)
        info.state = "finished"
        # A user's kernel is judged by all the shards together, but a finding that was rerun belongs to one of them.
        merged.note_gaps(not problems, _joined(shard.unmet for shard in shards if shard.is_rerun))
        return merged.seal()


def _joined(lists: Iterable[list[T]]) -> list[T]:
    return list(dict.fromkeys(item for items in lists for item in items))


def _check(runs: Sequence[StoredRun]) -> list[str]:
    """Refuses what does not belong together, and returns what is missing."""

    def identity(run: StoredRun) -> dict[str, Any]:
        # On several machines the same files lie at other paths, so their digest is compared in their place.
        options = run.info.options.lacking(Trait.FREE | Trait.PER_SHARD)
        inputs = run.info.kind, run.info.digest
        versions = {name: backend.versions for name, backend in run.info.backends.items()}
        count = run.info.options.shard_numbers[1]
        return {**options, "inputs": inputs, "versions": versions, "number of shards": count}

    seen: dict[int, Path] = {}
    for run in runs:
        for name, value in identity(run).items():
            if identity(runs[0]).get(name) != value:
                raise UsageError(
                    f"{run.folder} and {runs[0].folder} are not shards of one run: they differ in {name}"
                )
        if len({shard.info.inputs.get(TENSORS) for shard in (run, runs[0])} - {None}) > 1:
            raise UsageError(
                f"{run.folder} and {runs[0].folder} are not shards of one run: they differ in the {TENSORS}"
            )
        index = run.info.options.shard_numbers[0] + 1
        if index in seen:
            raise UsageError(f"{run.folder} and {seen[index]} are both shard {index}")
        seen[index] = run.folder
    count = identity(runs[0])["number of shards"]
    missing = [f"shard {index}/{count} is missing" for index in range(1, count + 1) if index not in seen]
    unfinished = (run.folder for run in runs if run.info.state != "finished")
    return missing + [f"the shard in {folder} did not finish" for folder in unfinished]


def _found_in(run: StoredRun) -> list[Call]:
    found = run.folder / "found.jsonl"
    run.check_sealed(found.name)
    return list(read_calls(found)) if found.exists() else []


def _adopt_findings(run: StoredRun, calls: list[Call], conclusion: Conclusion) -> None:
    for finding in run.findings():
        merged = conclusion.findings.get(finding.id)
        # The shard that holds the result which stands for the finding has the right script.
        if merged is None or (merged.sample, merged.mode) != (finding.sample, finding.mode):
            continue
        paths = {
            SCRIPT: finding.repro,
            DATA_FILE: finding.repro and data_of(finding.repro),
            "call.jsonl": finding.call_file,
        }
        files = {
            name: (run.folder / path).read_bytes()
            for name, path in paths.items()
            if run.holds(path) and (run.folder / path).is_file()
        }
        named = [call for call in calls if call.id.partition("/")[0] == finding.sample]
        own = [call for call in named if finding.op in (call.op, call.case.partition(":")[0])]
        own.sort(key=lambda call: call.id == (finding.found_as or finding.sample))
        conclusion.adopt(finding, files, [] if finding.known else own)
