"""A bisection's part of the HTML report."""

from collections.abc import Sequence

from difftest._bisect.records import History
from difftest._bisect.terminal import REGRESSED, grouped
from difftest._data.causes import Cause
from difftest._report.html import Section, section
from difftest._report.text import counted


def sections(histories: Sequence[History], causes: Sequence[Cause]) -> list[Section]:
    return [section(__name__, bisected=grouped(histories, causes), regressed=REGRESSED)] if histories else []


def headline(histories: Sequence[History]) -> str:
    regressed = {history.op for history in histories if history.is_regression}
    return f"{counted(len(regressed), 'op')} regressed" if regressed else ""
