"""What model.json holds: the answer for a whole model on each backend."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from difftest._data.outcomes import Device, Mode
from difftest._data.records import from_fields
from difftest._models.worker.records import FUNCTIONS
from difftest._store.ledger import Ledger
from difftest._store.ownership import MODEL
from difftest._store.run_reader import StoredRun, read_manifest, refusing_damage

MODEL_FORMAT = 1
Phase = Literal["forward", "backward", "training", "generation"]
STEP_PHASES: tuple[Phase, ...] = ("forward", "backward", "training")  # every model has these
PHASES: tuple[Phase, ...] = (*STEP_PHASES, "generation")
# A phase "inherits" if it is wrong only because an earlier one is.
Standing = Literal["agrees", "differs", "inherits", "not compared"]


def public_path(path: str) -> str:
    return path.strip("<>") if path in FUNCTIONS else path


def shown_name(path: str) -> str:
    """PyTorch's path for the model itself is empty."""
    return public_path(path) or "(model)"


@dataclass
class Culprit:
    module: str
    kind: str  # the module's class name
    phase: Phase
    message: str
    why: str = ""
    line: str = ""  # such as "port.py:12"
    code: str = ""
    known: bool = False
    script: str = ""  # relative to the run's folder
    shown_by_script: bool = True
    library_line: str = (
        ""  # in an installed package that is not the framework; `line` is then the user's way there
    )
    library_code: str = ""
    silent: bool = False  # it gives a wrong result, and does not raise, crash or hang


@dataclass
class CurveAnswer:
    """How a backend's own run of training stands to PyTorch's in float64."""

    drift: float | None  # the most by which PyTorch's disturbed runs left that, or None if one was not finite
    allowed: float | None  # how far the backend's last loss may be from it
    parts_at: int | None = None  # the number of steps after which its loss is further off than it may be


@dataclass
class Checkpoint:
    """What came of `--export`."""

    path: str
    backend: str
    problem: str = ""  # why it was not written
    tensors: int = 0
    has_known_differences: bool = False  # so a fresh port was compared with the port that was examined


@dataclass
class TargetAnswer:
    device: Device
    mode: Mode
    standings: dict[Phase, Standing]
    gaps: dict[Phase, str] = field(default_factory=dict)  # why a phase was not compared, in whole or in part
    captured: str = ""  # for display: "captured whole", "captured in part (...)" or "not captured"
    culprits: list[Culprit] = field(default_factory=list)  # a compiled mode omits those of eager mode
    # For each module as it ran: its path, its own error and its allowance, as shares of its largest element.
    # An error is None where the shape differs or a value is not finite.
    errors: dict[Phase, list[tuple[str, float | None, float]]] = field(default_factory=dict)
    losses: list[float | None] = field(default_factory=list)  # before each step, and after the last
    # For a phase that agrees, the least relative error of a whole tensor that would have shown.
    resolutions: dict[Phase, float] = field(default_factory=dict)
    curve: CurveAnswer | None = None


@dataclass
class BackendAnswer:
    guilty: list[str] = field(default_factory=list)
    first: str | None = None
    targets: list[TargetAnswer] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    stand_ins: list[str] = field(default_factory=list)  # the ops whose stand-ins ran
    wrong_kernels: list[str] = field(
        default_factory=list
    )  # those of them whose own kernels made the port differ
    unusable: str = ""  # why a named architecture could not be examined at all
    # For a port, by PyTorch's name for each weight and buffer: its partner's `path`, `shape` and `name` in a checkpoint.
    pairing: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, target: TargetAnswer, paths: list[str]) -> None:
        """`paths` are the modules in the order in which they ran, by which new guilty ones are sorted in among the others."""
        ranks = {public_path(path): number for number, path in enumerate(paths)}
        for module in (culprit.module for culprit in target.culprits if culprit.module not in self.guilty):
            later = [ranks.get(guilty, len(ranks)) > ranks.get(module, len(ranks)) for guilty in self.guilty]
            self.guilty.insert(later.index(True) if self.targets and any(later) else len(later), module)
        self.targets.append(target)
        self.first = next(iter(self.guilty), None)

    def note(self, text: str) -> None:
        self.notes += [text] * (text not in self.notes)


@dataclass
class ModelReport:
    model: str
    steps: int
    losses: list[float | None] = field(default_factory=list)  # PyTorch's, in float64
    backends: dict[str, BackendAnswer] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    batches: int = 1
    estimate: dict[str, int] = field(
        default_factory=dict
    )  # the `memory` and the `disk` that the run takes, in bytes
    checkpoint: Checkpoint | None = None
    format: int = MODEL_FORMAT

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> ModelReport:
        def target(entry: dict[str, Any]) -> TargetAnswer:
            culprits = [from_fields(Culprit, culprit) for culprit in entry["culprits"]]
            curve = entry.get("curve") and from_fields(CurveAnswer, entry["curve"])
            return from_fields(TargetAnswer, {**entry, "culprits": culprits, "curve": curve})

        backends = {
            name: from_fields(BackendAnswer, {**entry, "targets": list(map(target, entry["targets"]))})
            for name, entry in stored["backends"].items()
        }
        checkpoint = stored.get("checkpoint") and from_fields(Checkpoint, stored["checkpoint"])
        return from_fields(cls, {**stored, "backends": backends, "checkpoint": checkpoint})


def read_report(run: StoredRun) -> ModelReport | None:
    """None unless the run compared one whole model."""
    path = run.folder / MODEL
    is_named = run.info.kind == "models" and path.exists() and not Ledger(run.folder).is_users(MODEL)
    if not (is_named or (run.info.kind == "model" and path.exists())):
        return None
    with refusing_damage(path):
        return ModelReport.from_json(run.treat(read_manifest(path, "model's run", MODEL_FORMAT)))
