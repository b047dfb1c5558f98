"""A timing's part of the HTML report."""

from collections.abc import Sequence

from difftest._report.html import Section, section
from difftest._report.text import counted
from difftest._timing.records import PASSES, Timing
from difftest._timing.terminal import COLUMNS, cells, conclusion, grouped


def sections(timings: Sequence[Timing]) -> list[Section]:
    if not timings:
        return []
    groups = [
        {"heading": heading, "rows": list(map(cells, own)), "points": list(map(_point, own))}
        for heading, own in grouped(timings).items()
    ]
    data = {
        "columns": COLUMNS,
        "limit": timings[0].at_most,
        "passes": list(PASSES.values()),
        "groups": groups,
    }
    return [section(__name__, timings=data, sentences=conclusion(timings), threads=timings[0].threads)]


def _point(timing: Timing) -> dict[str, object]:
    fields = {name: getattr(timing, name) for name in ("elements", "ratio", "interval", "standing")}
    return fields | {"pass": PASSES[timing.check]}


def headline(timings: Sequence[Timing]) -> str:
    slow = {timing.op for timing in timings if timing.standing == "over"}
    return f"{counted(len(slow), 'op')} too slow" if slow else ""
