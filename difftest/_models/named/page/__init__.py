"""The part of the HTML report for named architectures: a table of architecture by phase."""

from difftest._models.named.table import COLUMNS, STATES, read_rows
from difftest._models.terminal import stand_in_notes
from difftest._report.html import Section, section
from difftest._store.run_reader import StoredRun

_CHIPS = {"agrees": "agree", "differs": "differ", "not compared": "skipped"}


def sections(run: StoredRun) -> list[Section]:
    """The gravest rows come first."""
    rows = sorted(read_rows(run), key=lambda row: STATES.index(row.state))
    if not rows:
        return []
    notes: list[str] = []
    for backend in dict.fromkeys(row.backend for row in rows):
        own = [row for row in rows if row.backend == backend]
        ran, wrong = (
            {op for row in own for op in row.stand_ins},
            {op for row in own for op in row.wrong_kernels},
        )
        notes += stand_in_notes(backend, sorted(ran), sorted(wrong))
    return [section(__name__, rows=rows, columns=COLUMNS, chips=_CHIPS, notes=notes)]
