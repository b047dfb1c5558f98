"""A trace on disk: the call file, the large tensors beside it, and the tally of what was left out."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections import Counter
from pathlib import Path
from typing import Any

from difftest.plugins import Array, Call, encode_call

MAX_INLINE = 64
MAX_CALLS = 20_000


class TraceWriter:
    """Writes a trace. Each call is on disk when `add` returns, so a killed script loses only its final counts."""

    def __init__(self, out: Path, tally: Path, max_bytes: int) -> None:
        self.out, self.tensors, self.tally = out, out.with_suffix(".tensors"), tally
        self.max_bytes, self.bytes_used = max_bytes, 0
        self.lines: list[dict[str, Any]] = []
        self.unrecorded: Counter[tuple[str, str, str]] = Counter()
        self.bookkeeping = 0
        self.failure = ""
        self._offsets: dict[bytes, int] = {}

    def refusal(self, size: int) -> str:
        """Why there is no room for a call with tensors of this size, if there is none."""
        if self.failure:
            return self.failure
        if len(self.lines) >= MAX_CALLS:
            return f"a trace keeps at most {MAX_CALLS} calls"
        return "its tensors do not fit in --max-size" if self.bytes_used + size > self.max_bytes else ""

    def add(self, call: Call) -> dict[str, Any]:
        """Appends the call, and returns its line's `meta`, whose count the caller goes on raising."""
        try:
            # Files are opened at the first call, so that a script that fails to start keeps an earlier trace.
            if not self.lines:
                self.out.write_bytes(b"")
                self.tensors.unlink(missing_ok=True)
            line = encode_call(call, self._spill)
            with self.out.open("a", encoding="utf-8") as file:
                file.write(json.dumps(line) + "\n")
            self.lines.append(line)
            if len(self.lines) == 1:
                self._write_tally(complete=False)
        except OSError as error:
            self.failure = f"cannot write {self.out}: {error.strerror}"
            raise
        meta: dict[str, Any] = line["meta"]
        return meta

    def leave_out(self, op: str, reason: str, source: str) -> None:
        self.unrecorded[op, reason, source] += 1
        if self.unrecorded[op, reason, source] == 1:
            self._write_tally(complete=False)

    def finish(self) -> None:
        partial = self.out.with_name(f".{self.out.name}.difftest-partial")
        try:
            if self.lines:
                with partial.open("w", encoding="utf-8") as file:
                    file.writelines(json.dumps(line) + "\n" for line in self.lines)
                partial.replace(self.out)
        except OSError as error:
            self.failure = f"cannot write {self.out}: {error.strerror}"
        self._write_tally(complete=True)

    def _spill(self, value: Array) -> dict[str, Any] | None:
        if value.size <= MAX_INLINE:
            return None
        digest = hashlib.sha256(value.data).digest()
        if digest not in self._offsets:
            with self.tensors.open("ab") as file:
                file.write(value.values.astype(value.values.dtype.newbyteorder("<"), copy=False).tobytes())
            self._offsets[digest] = self.bytes_used
            self.bytes_used += len(value.data)
        return {"file": self.tensors.name, "offset": self._offsets[digest]}

    def _write_tally(self, complete: bool) -> None:
        tally = {
            "format": 1,
            "complete": complete,
            "failure": self.failure,
            "kept": len(self.lines),
            "recorded": sum(line["meta"]["count"] for line in self.lines),
            "bookkeeping": self.bookkeeping,
            "unrecorded": [
                {"op": op, "reason": reason, "source": source, "count": count}
                for (op, reason, source), count in self.unrecorded.most_common()
            ],
        }
        partial = self.tally.with_suffix(".partial")
        try:
            partial.write_text(json.dumps(tally, indent=1) + "\n", encoding="utf-8")
            partial.replace(self.tally)
        except OSError as error:
            self.failure = f"cannot write {self.tally}: {error.strerror}"
            # An empty tally needs no room, and tells difftest that the disk is full.
            with contextlib.suppress(OSError):
                self.tally.write_bytes(b"")
