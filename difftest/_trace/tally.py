"""What a tracer recorded of a script, and what it left out."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from difftest._data.errors import UsageError
from difftest._report.text import blanked, counted
from difftest._store.run_reader import read_manifest


@dataclass(frozen=True)
class TraceTally:
    """The content of the file that `tally_path` names."""

    complete: bool  # false if the script was killed, so that the counts are too low
    failure: str
    kept: int
    recorded: int
    unrecorded: list[dict[str, Any]]  # each with op, reason, source and count

    @classmethod
    def read(cls, path: Path) -> TraceTally:
        fields = read_manifest(path, "trace", 1)
        try:
            tally = cls(**{name: fields[name] for name in cls.__dataclass_fields__})
            tally.lines()
        except (KeyError, TypeError):
            raise UsageError(f"{path}: the file is damaged") from None
        return tally

    def lines(self) -> list[str]:
        total = self.recorded + sum(entry["count"] for entry in self.unrecorded)
        lines = [f"Recorded {self.recorded} of {total} calls of ops, layers and optimizers."]
        if not self.complete:
            lines = ["The script was killed, so each kept call is counted once."]
        counts: Counter[tuple[str, str]] = Counter()
        sources: dict[tuple[str, str], str] = {}
        for entry in self.unrecorded:
            counts[entry["op"], entry["reason"]] += entry["count"]
            sources.setdefault((entry["op"], entry["reason"]), entry["source"])
        for (op, reason), count in counts.most_common():
            lines.append(f"  not recorded: {op} ({counted(count, 'call')}, {sources[op, reason]}): {reason}")
        return [blanked(line).replace("\n", " ") for line in lines]


def tally_path(calls: Path) -> Path:
    return calls.with_suffix(".trace.json")
