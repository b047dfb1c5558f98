"""What run.json and recording.json hold."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, get_args

from difftest._data.options import Options
from difftest._data.outcomes import BackendInfo, Device, Mode
from difftest._data.records import from_fields

RUN_FORMAT = 1
RECORDING_FORMAT = 2
# The version of the rules that give a result its kinds and its blame. A baseline with a lower one is matched loosely.
JUDGING = 2
INTERRUPTED = 130  # the exit status of a run that was stopped

RunKind = Literal["ops", "fuzz", "merged", "model", "models"]
# The keys under which run.json holds these fields.
_STORED_NAMES = {"pending_options": "owed", "pending_findings": "owed_findings"}


@dataclass(frozen=True)
class StaleRule:
    """A known difference whose scope ran, and no longer differs."""

    origin: str
    reason: str


@dataclass(frozen=True)
class PendingFinding:
    """Where a finding showed, so that `--failed` can tell whether it has been compared again."""

    op: str
    call: str  # the call's id in found.jsonl
    backend: str
    device: Device
    mode: Mode
    check: str
    failed_check: str
    dtype: str
    may_be_rejected: bool


@dataclass
class RunInfo:
    format: int = RUN_FORMAT
    options: Options = field(default_factory=Options)
    kind: RunKind = "ops"
    digest: str = ""  # of the calls and files that a run of ops selected
    reference: str = ""  # this and `targets` are written like "ms-cpu-eager"
    started: str = ""
    state: Literal["running", "interrupted", "finished"] = "finished"
    backends: dict[str, BackendInfo] = field(default_factory=dict)
    targets: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each makes the run incomplete
    stale: list[StaleRule] = field(default_factory=list)
    uncompared: list[str] = field(default_factory=list)  # why, for each backend that compared nothing
    lost: list[str] = field(default_factory=list)  # what the baseline compared, and this run did not
    # What had to be compared and was not: a user's kernel in some dtype, or a finding that `--failed` reran.
    unmet: list[str] = field(default_factory=list)
    judging: int = 1
    used_rules: list[str] = field(default_factory=list)
    seconds: float | None = None  # this and the exit status are set when the run ends
    exit: int | None = None
    # Digests of the run's other inputs, such as its rules, by what an error message calls them.
    inputs: dict[str, str] = field(default_factory=dict)
    seals: dict[str, str] = field(default_factory=dict)  # each file's checksum, once the run has finished
    # What `--failed` started from: findings, and the options under which they showed. Both stay until a rerun has
    # compared all of those findings again.
    pending_options: Options | None = None
    pending_findings: list[PendingFinding] = field(default_factory=list)

    # The working folder, the home and the folders of the inputs. Reports leave them out, and scripts look them up here.
    folders: dict[str, str] = field(default_factory=dict)
    kept: list[str] = field(
        default_factory=list
    )  # the files in the run's folder that the user edited or added

    @property
    def is_rerun(self) -> bool:
        """Whether `--failed` made the run, and has findings left to compare again."""
        return self.pending_options is not None


@dataclass
class RecordingInfo:
    format: int
    options: Options
    backends: dict[str, BackendInfo]
    units: list[str]
    parts: dict[str, str]  # the checksum of each file
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seal: str = ""  # the checksum of the manifest itself


def run_to_json(info: RunInfo) -> dict[str, Any]:
    stored = {_STORED_NAMES.get(name, name): value for name, value in manifest_to_json(info).items()}
    # Releases that have no `kind` look for it in `digest`.
    return stored if info.kind == "ops" else {**stored, "digest": info.kind}


def run_from_json(stored: Mapping[str, Any]) -> RunInfo:
    values = {**_shared_fields({"options": {}, "backends": {}, **stored}), "kind": kind_of(stored)}
    if values["kind"] != "ops":
        values["digest"] = ""
    values["stale"] = [from_fields(StaleRule, rule) for rule in stored.get("stale", ())]
    options, findings = map(stored.get, _STORED_NAMES.values())
    values["pending_options"] = Options.from_json(options) if options else None
    values["pending_findings"] = [from_fields(PendingFinding, finding) for finding in findings or ()]
    return from_fields(RunInfo, values)


def kind_of(stored: Mapping[str, Any]) -> RunKind:
    """The kind of the run whose run.json this is, whichever release wrote it."""
    return next((kind for kind in get_args(RunKind) if kind == stored.get("digest")), "ops")


def recording_from_json(stored: Mapping[str, Any]) -> RecordingInfo:
    return from_fields(RecordingInfo, _shared_fields(stored))


def manifest_to_json(manifest: RunInfo | RecordingInfo) -> dict[str, Any]:
    stored = {name: value for name, value in asdict(manifest).items() if value is not None}
    for backend in stored["backends"].values():
        for name in ("recorded", "packages", "missing_devices"):
            if not backend[name]:
                del backend[name]
    return stored


def _shared_fields(stored: Mapping[str, Any]) -> dict[str, Any]:
    backends = {name: from_fields(BackendInfo, backend) for name, backend in stored["backends"].items()}
    return {**stored, "options": Options.from_json(stored["options"]), "backends": backends}
