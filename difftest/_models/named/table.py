"""What models.json holds: a row for each class and backend."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from difftest._data.errors import read_text
from difftest._data.records import from_fields
from difftest._models.report import PHASES, BackendAnswer, Culprit, ModelReport, Phase, shown_name
from difftest._store.ownership import MODELS
from difftest._store.run_reader import StoredRun, refusing_damage

Agreement = Literal["agrees", "differs", "not compared"]
COLUMNS: tuple[Phase, ...] = ("forward", "backward", "generation")
STATES = ("silently wrong", "raises", "known", "not compared", "agrees in part", "agrees")  # gravest first
NO_GENERATION = "it does not generate"


@dataclass
class Row:
    name: str
    backend: str
    first: str | None = None
    forward: Agreement = "not compared"
    backward: Agreement = "not compared"
    generation: Agreement = "not compared"
    reason: str = ""  # the first fault, or else why something was not compared
    reasons: dict[Phase, str] = field(default_factory=dict)  # for each phase that does not agree
    # Whether some fault gives wrong results without an error, and whether all faults are known differences.
    silent: bool = False
    known: bool = False
    # These four are of the fault in `reason`, which `_precedence` chooses.
    module: str = ""
    phase: str = ""
    line: str = ""
    script: str = ""
    stand_ins: list[str] = field(default_factory=list)
    wrong_kernels: list[str] = field(default_factory=list)

    @property
    def agreements(self) -> dict[Phase, Agreement]:
        return {phase: getattr(self, phase) for phase in COLUMNS}

    @property
    def state(self) -> str:
        if self.first is not None:
            return "known" if self.known else "silently wrong" if self.silent else "raises"
        gaps = (reason for reason in self.reasons.values() if reason != NO_GENERATION)
        return "not compared" if self.forward != "agrees" else "agrees in part" if any(gaps) else "agrees"


def rows_of(report: ModelReport, reference: str) -> Iterator[Row]:
    for name, backend in report.backends.items():
        if backend.targets or name != reference:
            yield _row(Row(report.model, name, backend.first), backend)


def _row(row: Row, backend: BackendAnswer) -> Row:
    """A phase agrees only if it does on every target of the backend."""
    culprits = [culprit for target in backend.targets for culprit in target.culprits]
    for phase in COLUMNS:
        standings = {target.standings[phase] for target in backend.targets if phase in target.standings}
        gaps = [target.gaps[phase] for target in backend.targets if phase in target.gaps]
        if standings & {"differs", "inherits"}:
            own = (_in_words(culprit) for culprit in culprits if culprit.phase == phase)
            row.reasons[phase] = next(own, "it inherits the fault of an earlier phase")
            setattr(row, phase, "differs")
        elif standings == {"agrees"} and not backend.unusable:
            setattr(row, phase, "agrees")
        else:
            row.reasons[phase] = backend.unusable or next(iter(gaps), NO_GENERATION)
    row.stand_ins, row.wrong_kernels = backend.stand_ins, backend.wrong_kernels
    if shown := min(culprits, key=_precedence, default=None):
        row.reason, row.silent, row.known = _in_words(shown), shown.silent, shown.known
        row.module, row.phase = shown_name(shown.module), shown.phase
        row.line, row.script = shown.library_line or shown.line, shown.script
    else:
        row.reason = next(iter(row.reasons.values()), "")
    return row


def _precedence(culprit: Culprit) -> tuple[bool, bool, int]:
    """New before known, silent before raised, and a wrong output before a wrong gradient."""
    return culprit.known, not culprit.silent, PHASES.index(culprit.phase)


def _in_words(culprit: Culprit) -> str:
    return f"{shown_name(culprit.module)}: {culprit.message}" + f" ({culprit.why})" * bool(culprit.why)


def read_rows(run: StoredRun) -> list[Row]:
    """There are none unless the run compared named architectures."""
    if run.info.kind != "models" or not (path := run.folder / MODELS).exists():
        return []
    with refusing_damage(path):
        return [from_fields(Row, row) for row in run.treat(json.loads(read_text(path)))]
