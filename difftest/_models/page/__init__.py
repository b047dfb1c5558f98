"""A model's part of the HTML report: its guilty modules, and plots of errors and losses."""

from difftest._models.report import read_report
from difftest._report.html import Section, section
from difftest._store.run_reader import StoredRun


def sections(run: StoredRun) -> list[Section]:
    return [section(__name__, model=report.to_json())] if (report := read_report(run)) else []
