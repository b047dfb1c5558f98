"""A model's part of the HTML report: its guilty modules, and plots of errors and losses."""

from collections.abc import Iterator

from difftest._models.entries import NOT_SHOWN, Entries, Entry, standing_in_words
from difftest._models.losses import loss_verdict
from difftest._models.report import read_report, shown_name
from difftest._models.terminal import checkpoint_in_words, stand_in_notes
from difftest._report.html import Section, section
from difftest._store.run_reader import StoredRun


def sections(run: StoredRun) -> list[Section]:
    if not (report := read_report(run)):
        return []
    findings = run.findings()
    model, entries = report.to_json(), Entries(findings, run.causes())
    model["notes"] += [checkpoint_in_words(report.checkpoint)] if report.checkpoint else []
    commands = {(finding.backend, finding.device, finding.mode): finding.command for finding in findings}
    for name, backend in report.backends.items():
        model["backends"][name]["notes"] += stand_in_notes(name, backend.stand_ins, backend.wrong_kernels)
        for target, shown in zip(backend.targets, model["backends"][name]["targets"], strict=True):
            shown["words"] = {phase: standing_in_words(target, phase) for phase in target.standings}
            shown["loss_verdict"] = loss_verdict(target, report.losses)
            shown["command"] = commands.get((name, target.device, target.mode), "")
            shown["entries"] = [
                (
                    f"{shown_name(entry.culprit.module)} ({entry.culprit.kind})",
                    "\n".join(filter(None, _evidence(entry))),
                )
                for entry in entries.of(target)
            ]
    return [section(__name__, model=model)]


def _evidence(entry: Entry) -> Iterator[str]:
    culprit = entry.culprit
    yield f"{culprit.phase}{' (known)' * culprit.known}: {culprit.message}"
    yield culprit.why
    yield culprit.library_line and f"In the library, {culprit.library_line}: {culprit.library_code}"
    yield culprit.line and f"{culprit.line}: {culprit.code}"
    yield f"Also {', '.join(entry.others)}" if entry.others else ""
    yield culprit.script and f"Script: {culprit.script}" + (
        "" if culprit.shown_by_script else f" ({NOT_SHOWN})"
    )
