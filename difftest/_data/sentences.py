"""Shortening a framework's message without cutting a fact in two."""

import re
from collections.abc import Sequence

# A sentence or a clause ends here. MindSpore joins its advice to an error with a comma.
_END = re.compile(r"(?<=[^.]\.)(?= [A-Z])|(?=; )|(?=, (?:[Pp]lease|or refer) )")


def first_sentences(text: str, limit: int) -> str:
    """As many whole sentences as fit the limit, on one line. The first is kept however long it is."""
    line = " ".join(text.split())
    ends = [*(match.start() for match in _END.finditer(line)), len(line)]
    return line[: max((end for end in ends if end <= limit), default=ends[0])]


def listed(words: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
