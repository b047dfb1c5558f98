"""What a backend declares that it lacks. Only an error that a limitation covers makes a result `unsupported`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

# "mode" is for what works in eager mode, but that a compiler does not take.
Lack = Literal["op", "kernel", "dtype", "argument", "gradient", "mode"]


@dataclass(frozen=True)
class Refusal:
    """A call that raised, as a limitation sees it."""

    text: str  # "TypeName: message"
    op: str
    expression: str = ""  # the call as source
    dtypes: tuple[str, ...] = ()  # of its tensors and dtype arguments, with the one that names the call first
    gradient: bool = False
    compiled: bool = False
    forward_mode: bool = False
    site: str = ""  # the framework's function that raised; none if the call did not get into one


@dataclass(frozen=True)
class Limitation:
    """Covers a refusal that matches `message`. `ops` and `when`, which are optional, narrow its scope."""

    lacks: Lack
    reason: str
    message: str = ""  # a regular expression, searched in the refusal's text
    ops: str = "*"  # globs on PyTorch's names, separated by spaces
    when: Callable[[Refusal], object] | None = None

    def covers(self, refusal: Refusal) -> bool:
        in_scope = any(fnmatchcase(refusal.op, glob) for glob in self.ops.split())
        return bool(
            in_scope and re.search(self.message, refusal.text) and (not self.when or self.when(refusal))
        )


def declare(
    lacks: Lack, reason: str, *messages: str, ops: str = "*", when: Callable[[Refusal], object] | None = None
) -> Iterable[Limitation]:
    """A limitation for each message, all with the same reason and scope."""
    return (Limitation(lacks, reason, message, ops, when) for message in messages)
