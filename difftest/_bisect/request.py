"""What `difftest bisect` is asked to do, checked before anything is built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from difftest._bisect.causes import causes_with_histories
from difftest._bisect.releases import MAX_RELEASES, offered
from difftest._data.callfile import read_calls
from difftest._data.errors import UsageError
from difftest._data.findings import UNSTABLE, Finding
from difftest._data.options import Options
from difftest._plan.catalogue import Catalogue
from difftest._plan.selection import is_file_name
from difftest._report.cause_lookup import look_up
from difftest._report.text import counted, shown_path
from difftest._run.options import configured, resolve
from difftest._run.scope import selection_for
from difftest._store.run_reader import StoredRun
from difftest._workers import backends


@dataclass(frozen=True)
class Request:
    options: Options  # its one backend is the reference
    backend: str
    releases: list[str]  # oldest first
    calls: list[Sequence[str]]  # the op and the id of each call to take from the selection; none means all
    notes: list[str]

    def name_of(self, release: str) -> str:
        return f"{self.backend}@{release}"


def request_for(
    given: Mapping[str, Any], backend: str | None, releases: Sequence[str], folder: Path | None
) -> Request:
    """The request for these options, which are those of `run`. Their selection may name a stored run, or causes."""
    run, findings = _stored_findings(given.get("selection", ()), folder)
    base = configured() if run is None else run.info.options.for_found_calls()
    if run:
        findings, backend = _of_one_backend(run, findings, backend)
        given = {**_places_of(findings), **given, "all": False, "selection": run.folder / "found.jsonl"}
    backend = backend or resolve({}, base).backends[0].partition("@")[0]
    # A run that compared two releases with each other has no reference that could judge them both.
    inherited = "" if base.reference.startswith(f"{backend}@") else base.reference
    reference = given.get("reference") or inherited or backends.with_role("reference")
    base = replace(base, baseline="", against="", scheduler="", self_check=False)
    options = resolve({**given, "backends": reference, "reference": reference}, base)
    if "@" in backend or "," in backend:
        raise UsageError("--backend takes one name and no version, such as ms; versions go in --releases")
    found = backends.find(backend, None, options.adapters)
    catalogue = selection_for(options).catalogue
    calls, notes = _calls_of(run, findings, catalogue) if run else ([], [])
    request = Request(options, found.name, _parsed(releases) if releases else offered(found), calls, notes)
    if len(request.releases) < 2:
        there = f"there is only {request.releases[0]}" if request.releases else "there is none"
        raise UsageError(f"a bisection needs two releases of {found.name}, and {there}")
    if options.reference in map(request.name_of, request.releases):
        raise UsageError(f"{options.reference} is among the releases, so name another --reference")
    return request


def _places_of(findings: list[Finding]) -> dict[str, list[str]]:
    return {
        "devices": [finding.device for finding in findings],
        "modes": [mode for finding in findings for mode in finding.all_modes],
        "checks": [finding.check for finding in findings],
    }


def _parsed(given: Sequence[str]) -> list[str]:
    versions = []
    for name in (name for text in given for name in text.replace(",", " ").split()):
        try:
            versions.append(Version(name))
        except InvalidVersion:
            raise UsageError(f"{name!r} is not a version; write --releases like 2.7.0,2.8.0") from None
    if len(versions) > MAX_RELEASES:
        raise UsageError(f"a bisection takes at most {MAX_RELEASES} releases")
    return [str(version) for version in sorted(dict.fromkeys(versions))]


def _stored_findings(selection: Sequence[str], folder: Path | None) -> tuple[StoredRun | None, list[Finding]]:
    """The run that the selection names, if it names one, with the findings of its causes or else all new ones."""
    runs = [name for name in selection if Path(name, "run.json").is_file()]
    ids = [name for name in selection if name not in runs]
    folders = [*filter(None, [folder]), *map(Path, runs)]
    # A cause's id has a dash, and its number only digits. No op's name is like either.
    are_ids = [
        not is_file_name(name) and "[" not in name and ("-" in name or name.isdecimal()) for name in ids
    ]
    for name in ids if not folders else ():
        if is_file_name(name) and Path(name).is_dir():
            raise UsageError(f"{name} is not a run: it has no run.json")
    if not folders and not any(are_ids):
        return None, []
    if len(folders) > 1 or any(map(is_file_name, ids)) or not (folders or all(are_ids)):
        raise UsageError("bisect takes ops and files, or one stored run, or causes of one run")
    run, causes, named = look_up(ids, folders[0] if folders else None, causes_with_histories)
    if run.info.state != "finished":
        raise UsageError(f"the run in {shown_path(run.folder)} did not finish; continue it with --resume")
    run.check_sealed("found.jsonl")
    by_id = {finding.id: finding for finding in run.findings()}
    return run, [by_id[id] for cause in named or causes for id in cause.findings if not by_id[id].known]


def _of_one_backend(
    run: StoredRun, findings: list[Finding], backend: str | None
) -> tuple[list[Finding], str]:
    """The backend to bisect, and its findings. One that has none gets them all, to see whether it ever had them."""
    if not findings:
        raise UsageError(
            f"there is no new finding to bisect in {shown_path(run.folder)}; "
            "a run keeps the calls of known ones only with --no-known"
        )
    names = list(dict.fromkeys(finding.backend.partition("@")[0] for finding in findings))
    if backend is None and len(names) > 1:
        names = [name for name in names if name != run.info.options.reference.partition("@")[0]]
        if len(names) > 1:
            raise UsageError(f"the findings are on {' and '.join(names)}; choose one with --backend")
    backend = backend or names[0]
    own = [finding for finding in findings if finding.backend.partition("@")[0] == backend.strip().lower()]
    return own or findings, backend


def _calls_of(
    run: StoredRun, findings: list[Finding], catalogue: Catalogue
) -> tuple[list[Sequence[str]], list[str]]:
    """The calls in found.jsonl that show the stable findings, and a note of the others."""
    stable = [finding for finding in findings if finding.label != UNSTABLE]
    if not stable:
        raise UsageError(
            "what was found is unstable: it comes and goes on one release, so it cannot be bisected"
        )
    wanted, calls = {(finding.op, finding.sample) for finding in stable}, list[Sequence[str]]()
    for call in read_calls(run.folder / "found.jsonl", catalogue.resolve):
        op = catalogue.case_of(call).label
        # Where samples of two ops have one id, the file adds the op's name to it.
        if {(op, call.id), (op, call.id.rpartition(f"/{call.op}")[0])} & wanted:
            calls.append((op, call.id))
    if not calls:
        raise UsageError(
            f"{shown_path(run.folder)} has no calls for these findings, as a model's run has not"
        )
    left = counted(len(findings) - len(stable), "finding")
    return calls, [f"left out as unstable: {left}"] * (len(stable) < len(findings))
