"""A bisection's files: bisect.json, and the journal from which a killed one goes on."""

import contextlib
import json
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from difftest._bisect.records import History, HistoryKey, ReleaseResult
from difftest._data.errors import UsageError
from difftest._data.files import append_lines, replace_file
from difftest._data.records import from_fields
from difftest._store.ledger import Ledger
from difftest._store.ownership import HISTORIES, is_of_its_run
from difftest._store.run_reader import StoredRun

JOURNAL = "bisect-progress.jsonl"
_HEADING = "difftest bisect"


def read_histories(run: StoredRun) -> list[History]:
    """The entries of bisect.json. There are none unless a bisection made the run."""
    is_ours = is_of_its_run(run.folder / HISTORIES)
    return run.records(HISTORIES, partial(from_fields, History)) if is_ours else []


def write_histories(ledger: Ledger, histories: Iterable[History]) -> None:
    ledger.write_list(HISTORIES, map(asdict, histories))


class Journal:
    """The file from which a bisection resumes: a line for what was asked, and one for each thing that is done."""

    def __init__(self, folder: Path) -> None:
        """Reads the journal in the folder, if there is one. A user's file under the journal's name or bisect.json is refused."""
        self._path, self._lock = folder / JOURNAL, threading.Lock()
        self.request: dict[str, Any] = {}
        self.digest = ""
        self.built: set[str] = set()  # the environments that were not there before the bisection
        self._forget()
        lines = self._path.read_bytes().splitlines() if self._path.is_file() else []
        for line in lines:
            # A line that a kill has cut short is only done again.
            with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
                self._take(json.loads(line))
        histories = folder / HISTORIES
        for path, is_ours in ((self._path, self.digest), (histories, is_of_its_run(histories))):
            if (path.exists() or path.is_symlink()) and not is_ours:
                raise UsageError(f"{path} is not difftest's, and would be overwritten; choose another --out")

    def _forget(self) -> None:
        self.states: dict[str, dict[HistoryKey, ReleaseResult]] = defaultdict(dict)  # by release
        self.parts: set[tuple[str, str]] = set()  # the units and targets that those cover
        self.finished: dict[str, dict[str, str]] = {}  # other packages' versions, by finished release
        self.repeated: dict[str, set[HistoryKey]] = defaultdict(set)  # by release
        self.unstable: dict[HistoryKey, set[str]] = {}  # with the other states that each has shown

    def _take(self, entry: Mapping[str, Any]) -> None:
        if _HEADING in entry:
            self.request, self.digest = entry["request"], entry[_HEADING]
        elif "built" in entry:
            self.built.add(entry["built"])
        elif "finished" in entry:
            self.finished[entry["finished"]] = entry["beside"]
        elif "part" in entry:
            states = {HistoryKey(*key): ReleaseResult(*seen) for key, seen in entry["states"]}
            self.states[entry["release"]].update(states)
            self.parts.add((entry["part"][0], entry["part"][1]))
        else:
            for key, others in entry["repeated"]:
                self.repeated[entry["release"]].add(HistoryKey(*key))
                if others:
                    self.unstable.setdefault(HistoryKey(*key), set()).update(others)

    def start(self, request: Mapping[str, Any], digest: str) -> None:
        """Keeps what was done for the same request, and in any case the list of what was built."""
        if digest == self.digest:
            self._append("")  # This ends a line that was cut short.
            return
        self._forget()
        self.digest = digest
        entries = [{_HEADING: digest, "request": request}, *({"built": name} for name in self.built)]
        replace_file(self._path, (json.dumps(entry) + "\n" for entry in entries))

    def note_built(self, environment: str) -> None:
        self._add({"built": environment})

    def note_part(
        self, release: str, part: tuple[str, str], states: Mapping[HistoryKey, ReleaseResult]
    ) -> None:
        self._add({"release": release, "part": part, "states": list(states.items())})

    def note_finished(self, release: str, beside: Mapping[str, str]) -> None:
        self._add({"finished": release, "beside": beside})

    def note_repeated(self, release: str, others: Mapping[HistoryKey, set[str]]) -> None:
        self._add({"release": release, "repeated": [(key, sorted(states)) for key, states in others.items()]})

    def _add(self, entry: Mapping[str, Any]) -> None:
        with self._lock:
            self._append(json.dumps(entry))
            self._take(entry)

    def _append(self, line: str) -> None:
        append_lines(self._path, [line + "\n"])

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
