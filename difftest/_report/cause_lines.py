"""Causes as lines for the terminal: in brief, with their evidence, and in full."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from rich.text import Text

from difftest._data.causes import Cause
from difftest._data.commands import quoted
from difftest._data.findings import Finding, what_its_script_does
from difftest._report.facts import cause_facts, scope
from difftest._report.text import blanked, counted, one_line, shown_path, some
from difftest._store.run_reader import StoredRun
from difftest._store.run_writer import is_latest


def command_for(run: StoredRun, words: str) -> str:
    """A command that works on this run. The latest one needs no naming."""
    named = "" if is_latest(run.folder) else f" --run {quoted(shown_path(run.folder))}"
    return f"difftest {words}{named}"


def _row(name: str, text: str) -> Text:
    return Text.assemble((f"   {name:12} ", "dim"), blanked(text))


@dataclass(frozen=True)
class CauseLines:
    run: StoredRun
    findings: Mapping[str, Finding]

    def heading(self, number: int, cause: Cause) -> Text:
        return Text(blanked(f"{number}. {cause.title}"), "bold yellow" if cause.known else "bold red")

    def listed(self, number: int, cause: Cause) -> Text:
        tags = ", ".join([cause.class_name, *["regressed"] * cause.regressed, *["known"] * cause.known])
        return Text.assemble(blanked(f"{number}. {cause.title} "), (blanked(f"[{cause.id}; {tags}]"), "dim"))

    def brief(self, number: int, cause: Cause) -> Iterator[Text]:
        """The title, difference, id, class and script. The title names one backend already, so only the others are listed."""
        best = self.findings[cause.findings[0]]
        others = [name for name in cause.backends if name != best.backend]
        reach = [f"also on {some(others, 3)}"] * bool(others)
        reach += [counted(len(cause.ops), "op")] * (len(cause.ops) > 1)
        yield self.heading(number, cause)
        yield Text(blanked(f"   {one_line(best.message, 160)}"))
        yield Text(blanked(f"   {cause.id}: {'; '.join([cause.class_name, *reach])}"))
        if cause.repro:
            yield Text(blanked(f"   {self._path(cause.repro)}"))

    def with_evidence(self, number: int, cause: Cause) -> Iterator[Text]:
        best = self.findings[cause.findings[0]]
        yield self.heading(number, cause)
        rows = [
            ("id", cause.id),
            *cause_facts(cause, best),
            ("script", self._path(cause.repro)),
            ("rerun", best.command),
        ]
        yield from (_row(name, text) for name, text in rows if text)

    def full(self, number: int, cause: Cause) -> Iterator[Text]:
        yield from self.with_evidence(number, cause)
        rows = [("bug report", self._path(cause.report)), ("topic", cause.topic)]
        rows.append(("joined by", cause.joined_by))
        yield from (_row(name, text) for name, text in rows if text)
        yield Text(
            f"\n{counted(len(cause.findings), 'finding')}, of {counted(cause.count, 'result')}:", "bold"
        )
        for finding in (self.findings[id] for id in cause.findings):
            tags = ", ".join([finding.id, *["known"] * finding.known])
            yield Text.assemble(blanked(f"   {scope(finding)} "), (blanked(f"[{tags}]"), "dim"))
        if script := self.run.text_of(cause.repro):
            label = self.findings[cause.findings[0]].label
            yield Text(f"\nThe script, which {what_its_script_does(label)}:", "bold")
            yield Text(blanked(script.rstrip()))
        elif not cause.repro:
            how = "with --no-known" if cause.known else "without --no-triage"
            yield Text(f"\nIt has no script. Run its op {how} to get one.")

    def _path(self, relative: str) -> str:
        return relative and shown_path(Path(self.run.folder, relative))
