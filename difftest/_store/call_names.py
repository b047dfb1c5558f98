"""Finds a later run's call among an earlier run's.

A case's sample is found by its id. A call from a file is found by its content, since its id may be no more than the
number of its line.
"""

import re

from difftest._data.results import Result

_BY_LINE = re.compile(r"line-\d+(/.*)?")
CallIdentity = tuple[str, str, str]  # the op, the sample's id, and for a call from a file its content


def is_line_number(sample: str) -> bool:
    """Whether the id is that of a call which its file gives none."""
    return bool(_BY_LINE.fullmatch(sample))


def call_of(result: Result) -> CallIdentity:
    return result.op, result.sample, result.content


class CallNames:
    """Gives a call the same name in both runs: its content, or else its id in the earlier run."""

    def __init__(self) -> None:
        self._contents: set[tuple[str, str]] = set()
        self._content_by_id: dict[tuple[str, str], str] = {}
        # A run without contents still has the text of each call that failed.
        self._line_by_text: dict[tuple[str, str], str] = {}
        self._described: set[tuple[str, str]] = set()
        self._recognised: dict[tuple[str, str], str] = {}

    def add_earlier(self, result: Result) -> str:
        if result.content:
            self._contents.add((result.op, result.content))
            self._content_by_id[result.op, result.sample] = result.content
        elif is_line_number(result.sample) and "call" in result.detail:
            self._line_by_text.setdefault((result.op, result.detail["call"]), result.sample)
            self._line_by_text[result.op, f"{result.sample}: {result.detail['call']}"] = result.sample
            self._described.add((result.op, result.sample))
        return result.content or result.sample

    def recognise(self, later: Result) -> None:
        """Finds a call's earlier line by its text. Only a failing result has one, so pass them all before `name_of`."""
        if later.content and (text := later.detail.get("call")):
            on_its_line = self._line_by_text.get((later.op, f"{later.sample}: {text}"))
            if line := on_its_line or self._line_by_text.get((later.op, text)):
                self._recognised[later.op, later.content] = line
            elif (later.op, later.sample) in self._described:
                self._recognised.setdefault((later.op, later.content), later.content)

    def name_of(self, call: CallIdentity) -> str:
        op, sample, content = call
        if not content:
            return self._content_by_id.get((op, sample), sample)
        if (op, content) in self._contents or (op, sample) in self._content_by_id:
            return content
        return self._recognised.get((op, content), sample)
