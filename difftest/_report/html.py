"""The report as one HTML page. The page's script draws the matrix and the findings from embedded data."""

import base64
import hashlib
import math
from collections import defaultdict
from collections.abc import Hashable
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from difftest._data.findings import Finding
from difftest._data.results import VERDICTS
from difftest._report.summary import NOT_COMPARED, STATES, Summary
from difftest._report.text import clipped, facts, printable

MAX_REPRODUCER = 20_000  # characters
MAX_POINTS = 300
_MAX_VALUE = 2_000
_BAR_ORDER = ("agree", "rejected", "known", "differ", "crash", "timeout", "error", "unsupported", "skipped")


def render(summary: Summary) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["thousands"] = "{:,}".format
    script = "".join(_asset(name) for name in ("elements.js", "findings.js", "matrix.js"))
    totals = summary.totals
    page = environment.from_string(_asset("report.html")).render(
        summary=summary,
        info=summary.run.info,
        totals=totals,
        not_compared=sum(totals[state] for state in NOT_COMPARED),
        states={name: STATES[name] for name in _BAR_ORDER},
        verdicts=VERDICTS,
        matrix=_matrix(summary),
        findings=[_heading(finding, summary) for finding in summary.findings],
        details=[_details(finding, summary.run.folder) for finding in summary.findings],
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return printable(page)


def _asset(name: str) -> str:
    return (resources.files("difftest._report") / "page" / name).read_text(encoding="utf-8")


def _numbering() -> dict[Hashable, int]:
    """Gives each key the next number when it is first seen."""
    numbers: dict[Hashable, int] = defaultdict(lambda: len(numbers))
    return numbers


def _matrix(summary: Summary) -> dict[str, Any]:
    """Each op has flat lists of numbers, which index the other lists: a full sweep repeats few names often.

    `counts` repeats target, check, dtype, outcome, count; `reasons` repeats target, check, state, message.
    """
    targets = {target: index for index, target in enumerate(summary.targets)}
    checks, dtypes, outcomes, messages = _numbering(), _numbering(), _numbering(), _numbering()
    counts: dict[str, list[int]] = defaultdict(list)
    reasons: dict[str, list[int]] = defaultdict(list)
    for (op, target, check), group in summary.groups.items():
        place = (targets[target], checks[check])
        for (dtype, verdict, state), count in group.counts.items():
            counts[op] += (*place, dtypes[dtype], outcomes[verdict, state], count)
        for state in NOT_COMPARED:
            for example in group.examples.get(state, ()):
                reasons[op] += (*place, list(STATES).index(state), messages[example.message])
    return {
        "states": [{"name": name, **state._asdict()} for name, state in STATES.items()],
        "targets": [target._asdict() for target in targets],
        "checks": list(checks),
        "dtypes": list(dtypes),
        "outcomes": list(outcomes),
        "messages": list(messages),
        "ops": [{"name": op, "counts": counts[op], "reasons": reasons[op]} for op in summary.ops],
    }


def _heading(finding: Finding, summary: Summary) -> dict[str, Any]:
    """What the list of findings shows and filters by."""
    names = ("id", "op", "backend", "device", "check", "verdict", "kind", "edge", "known", "label", "count")
    return {
        **{name: getattr(finding, name) for name in names},
        "modes": finding.modes or [finding.mode],
        "dtypes": sorted({finding.dtype, *summary.dtypes.get(finding.id, ())} - {""}),
    }


def _details(finding: Finding, folder: Path) -> dict[str, Any]:
    shown = {name: finding.detail.get(name) for name in ("call", "expected", "actual")}
    return {
        **{name: clipped(value, _MAX_VALUE) for name, value in shown.items() if value is not None},
        "facts": facts(finding),
        "command": printable(finding.command),
        "path": printable(finding.repro),
        "source": _reproducer(folder, finding.repro),
        "plot": _points(finding.plot),
    }


def _reproducer(folder: Path, relative: str) -> str:
    try:
        path = (folder / relative).resolve()
        # The folder may come from elsewhere, and the page is made to be passed on.
        if not path.is_relative_to(folder.resolve()) or not path.is_file():
            return ""
        with path.open(encoding="utf-8", errors="replace") as file:
            source = file.read(MAX_REPRODUCER + 1)
    except (OSError, ValueError):
        return ""
    if len(source) > MAX_REPRODUCER:
        source = source[:MAX_REPRODUCER] + "\n# Cut here: the whole script is in the run's folder."
    return printable(source)


def _points(plot: list[list[float]]) -> list[tuple[float, float | None]]:
    """Thinned to the worst error of each stretch of inputs. An error that is not finite becomes None."""
    points = sorted((x, abs(y) if math.isfinite(y) else math.inf) for x, y in plot if math.isfinite(x))
    step = math.ceil(len(points) / MAX_POINTS) or 1
    worst = (max(points[start : start + step], key=lambda p: p[1]) for start in range(0, len(points), step))
    return [(float(f"{x:.6g}"), float(f"{y:.3g}") if y < 1e300 else None) for x, y in worst]
