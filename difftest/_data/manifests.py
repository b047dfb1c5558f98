"""What run.json and recording.json hold."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, TypeVar

from difftest._data.options import Options
from difftest._data.outcomes import BackendInfo, Device, Mode
from difftest._data.records import from_fields

RUN_FORMAT = 1
RECORDING_FORMAT = 2
# This rises whenever a release corrects the kinds or the blame that it gives, so that older baselines still match.
JUDGING = 2
MODEL_DIGEST = "model"
INTERRUPTED = 130  # the exit status of a run that was stopped

_Manifest = TypeVar("_Manifest", "RunInfo", "RecordingInfo")


@dataclass(frozen=True)
class StaleRule:
    """A known difference whose scope ran, and no longer differs."""

    origin: str
    reason: str


@dataclass(frozen=True)
class PendingFinding:
    """Where a finding showed, so that `--failed` can tell whether it has been compared again."""

    op: str
    call: str  # its id in found.jsonl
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
    digest: str = ""  # of the run's inputs; "fuzz", "merged" or "model" for a run that cannot be resumed
    reference: str = ""  # this and `targets` are written like "ms-cpu-eager"
    started: str = ""
    state: Literal["running", "interrupted", "finished"] = "finished"
    backends: dict[str, BackendInfo] = field(default_factory=dict)
    targets: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each makes the run incomplete
    stale: list[StaleRule] = field(default_factory=list)
    uncompared: list[str] = field(
        default_factory=list
    )  # a line for each backend that compared nothing, and why
    lost: list[str] = field(default_factory=list)  # what the baseline compared, and this run did not
    # What had to be compared and was not: a user's kernel in some dtype, or a finding that `--failed` reran.
    unmet: list[str] = field(default_factory=list)
    judging: int = 1
    used_rules: list[str] = field(default_factory=list)
    seconds: float | None = None  # this and the exit status are set when the run ends
    exit: int | None = None
    # Digests of what the run read besides the files in `digest`, each under the words that name it to the user.
    inputs: dict[str, str] = field(default_factory=dict)
    seals: dict[str, str] = field(
        default_factory=dict
    )  # the checksum of each file, once the run has finished
    # For `--failed`, the options under which the findings showed, until a run has compared them all again.
    owed: Options | None = None
    owed_findings: list[PendingFinding] = field(default_factory=list)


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


def manifest_to_json(manifest: RunInfo | RecordingInfo) -> dict[str, Any]:
    fields = {name: value for name, value in asdict(manifest).items() if value is not None}
    for backend in fields["backends"].values():
        if not backend["recorded"]:
            del backend["recorded"]
    return fields


def manifest_from_json(record: type[_Manifest], stored: Mapping[str, Any]) -> _Manifest:
    stale = [from_fields(StaleRule, each) for each in stored.get("stale", ())]
    owed = Options.from_json(stored["owed"]) if stored.get("owed") else None
    findings = [from_fields(PendingFinding, finding) for finding in stored.get("owed_findings", ())]
    return replace(
        from_fields(record, {**stored, "stale": stale, "owed": owed, "owed_findings": findings}),
        options=Options.from_json(stored["options"]),
        backends={name: from_fields(BackendInfo, each) for name, each in stored["backends"].items()},
    )
