"""Wording that the reports share."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from difftest._data.findings import Finding

# Control characters drive terminals and XML cannot hold them, and UTF-8 cannot hold a lone surrogate.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_BLAMED = {"target": "the target is wrong", "reference": "the reference is wrong", "both": "both are wrong"}


def printable(text: object) -> str:
    """The text with each control character but tab and newline written as Python would escape it."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def blanked(text: str) -> str:
    """The text with a space for each control character, so that a file or a framework cannot steer the terminal."""
    return "".join(character if character.isprintable() or character == "\n" else " " for character in text)


def shown_path(path: Path | str) -> str:
    absolute = Path(path).absolute()
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else absolute)


def clipped(text: object, limit: int) -> str:
    whole = str(text)
    return printable(whole if len(whole) <= limit else whole[: limit - 1] + "…")


def one_line(text: object, limit: int = 200) -> str:
    return clipped(" ".join(str(text).split()), limit)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Iterable[str], limit: int) -> str:
    listed = list(names)
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(one_line(name, 80) for name in listed[:limit]) + more


class ShownValues(NamedTuple):
    """What the two sides gave. The texts are empty where they are too short to show the difference."""

    expected: str
    actual: str
    are_gradients: bool
    elements: list[tuple[str, str, str]]  # an index, the wrong value there and the right one


def shown_values(finding: Finding) -> ShownValues:
    detail = finding.detail
    expected, actual = (str(shown or "") for shown in (detail.get("expected"), detail.get("actual")))
    elements = [(str(index), str(wrong), str(right)) for index, wrong, right in detail.get("elements", ())]
    if expected == actual:
        expected = actual = ""
    return ShownValues(
        expected, actual, finding.in_gradient and finding.kind not in (None, "raises", "message"), elements
    )


def facts(finding: Finding) -> list[tuple[str, str]]:
    """What is known of a finding beside its call and its two results, each with a label."""
    detail = finding.detail
    elements = (
        f"{detail['differing']} of {detail.get('total', '?')} differ" if detail.get("differing") else ""
    )
    worst = _number(detail.get("worst"))
    if worst and detail.get("index") not in (None, []):
        worst += f" at {detail['index']}"
    ulps = _number(detail.get("ulps"))
    referee = [
        _BLAMED.get(str(detail.get("wrong")), ""),
        f"by {ulps} ULPs" if ulps else "",
        f"according to {detail['referee']}" if detail.get("referee") else "",
    ]
    labelled = [
        ("Known because", finding.reason),
        ("Message", finding.message),
        ("Where", detail.get("where")),
        ("Elements", elements),
        ("Worst error", worst),
        ("Tolerance", detail.get("tolerance")),
        ("Referee", " ".join(filter(None, referee))),
        ("True value there", detail.get("truth")),
        ("At fault", finding.blame),
        ("Kinds", ", ".join(finding.kinds) if len(finding.kinds) > 1 else ""),
        ("Sample", finding.sample),
        ("Spelling", ", ".join(finding.spellings or [finding.spelling])),
        ("Origin", _origin(finding.meta)),
    ]
    return [(label, clipped(value, 2000)) for label, value in labelled if value]


def _number(value: object) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    return f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def _origin(meta: object) -> str:
    if isinstance(meta, dict):
        return ", ".join(f"{name}: {value}" for name, value in meta.items())
    return "" if meta is None else str(meta)
