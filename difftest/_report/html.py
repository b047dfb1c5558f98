"""The report as one HTML page. The page's script draws the causes and the matrix from embedded data."""

import base64
import hashlib
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any, NamedTuple

import jinja2

from difftest._data.commands import command_line, quoted
from difftest._data.findings import Finding
from difftest._data.records import from_fields
from difftest._data.results import VERDICTS
from difftest._report.rerun_command import rerun_flags
from difftest._report.summary import NOT_COMPARED, STATES, Summary
from difftest._report.text import clipped, counted, printable, shown_values
from difftest._store.run_reader import StoredRun

MAX_POINTS = 300
_MAX_VALUE = 2_000
_PAGE = resources.files("difftest._report") / "page"
# The scripts of the features' sections go between these two lists, and may use what the first defines.
_DRAWING_SCRIPTS = ("elements.js", "plot.js", "findings.js", "causes.js")
_STARTING_SCRIPTS = ("search.js", "filters.js", "matrix.js", "address.js")
_COPIED_FINDING_FIELDS = (
    *("id", "op", "backend", "device", "check", "sample", "dtype"),
    *("verdict", "kind", "edge", "known", "label", "count"),
)
_BAR_ORDER = ("agree", "rejected", "known", "differ", "crash", "timeout", "error", "unsupported", "skipped")
_BLAMED = {"target": "the target is wrong", "reference": "the reference is wrong", "both": "both are wrong"}


class Section(NamedTuple):
    """A feature's own part of the page, which stands above the causes."""

    html: str
    script: str


def section(package: str, **values: Any) -> Section:
    """Made from the template section.html in the package's folder, and from section.js if that is there."""
    folder = resources.files(package)
    script = _text(folder / "section.js") if (folder / "section.js").is_file() else ""
    return Section(_filled(folder / "section.html", **values), script)


def render(summary: Summary, sections: Sequence[Section]) -> str:
    drawing, starting = (
        [_text(_PAGE / name) for name in names] for names in (_DRAWING_SCRIPTS, _STARTING_SCRIPTS)
    )
    script = "\n".join([*drawing, *(section.script for section in sections), *starting])
    totals, positions = summary.totals, _numbering()
    found = [
        (number, summary.findings[id], title)
        for number, cause in enumerate(summary.causes)
        for id, title in zip(cause.findings, cause.titles or itertools.repeat(cause.title), strict=False)
    ]
    reports = {cause.findings[0]: cause.report for cause in summary.causes}
    page = _filled(
        _PAGE / "report.html",
        summary=summary,
        info=summary.run.info,
        totals=totals,
        not_compared=sum(totals[state] for state in NOT_COMPARED),
        states={name: STATES[name] for name in _BAR_ORDER},
        verdicts=VERDICTS,
        sections=sections,
        matrix=_matrix(summary),
        causes=[
            vars(cause) | {"findings": [positions[id] for id in cause.findings], "titles": None}
            for cause in summary.causes
        ],
        findings=[
            {**_heading(finding, summary), "cause": number, "title": title}
            for number, finding, title in found
        ],
        details=[_details(finding, summary, reports.get(finding.id, "")) for _, finding, _ in found],
        style=_text(_PAGE / "report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return printable(page)


def _text(file: Traversable) -> str:
    return file.read_text(encoding="utf-8")


def _filled(template: Traversable, **values: Any) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters.update(thousands="{:,}".format, counted=counted)
    return environment.from_string(_text(template)).render(values)


def _numbering() -> dict[Hashable, int]:
    """Gives each key the next number when it is first seen."""
    numbers: dict[Hashable, int] = defaultdict(lambda: len(numbers))
    return numbers


def _matrix(summary: Summary) -> dict[str, Any]:
    """The data of the table of op by target.

    A sweep repeats a few names many times, so each op has flat lists of indices into the lists of names.
    `counts` repeats target, check, dtype, outcome, count; `reasons` repeats target, check, dtype, state, message.
    """
    targets = {target: index for index, target in enumerate(summary.targets)}
    states = {state: index for index, state in enumerate(STATES)}
    checks, dtypes, outcomes, messages = _numbering(), _numbering(), _numbering(), _numbering()
    counts: dict[str, list[int]] = defaultdict(list)
    reasons: dict[str, list[int]] = defaultdict(list)
    for (op, target, check), group in summary.groups.items():
        place = (targets[target], checks[check])
        for (dtype, verdict, state), count in group.counts.items():
            counts[op] += (*place, dtypes[dtype], outcomes[verdict, state], count)
        for (dtype, state), texts in group.reasons.items():
            for message in filter(None, texts):
                reasons[op] += (*place, dtypes[dtype], states[state], messages[printable(message)])
    return {
        "noun": summary.noun,
        "states": [{"name": name, **state._asdict()} for name, state in STATES.items()],
        "targets": [target._asdict() for target in targets],
        "checks": list(checks),
        "dtypes": list(dtypes),
        "outcomes": list(outcomes),
        "messages": list(messages),
        "not_compared": NOT_COMPARED,
        "chosen_dtypes": summary.run.info.options.dtypes,
        "ops": [
            {
                "name": op,
                "spellings": sorted(summary.spellings[op]),
                "counts": counts[op],
                "reasons": reasons[op],
            }
            for op in summary.ops
        ],
    }


def _heading(finding: Finding, summary: Summary) -> dict[str, Any]:
    """What a list of findings shows, and what they are filtered and searched by."""
    return {
        **{name: getattr(finding, name) for name in _COPIED_FINDING_FIELDS},
        "modes": finding.all_modes,
        "spellings": list(filter(None, finding.spellings or [finding.spelling])),
        "message": clipped(finding.message, _MAX_VALUE),
        "dtypes": sorted({finding.dtype, *summary.other_dtypes.get(finding.id, ())} - {""}),
    }


def _example(finding: Finding) -> dict[str, Any]:
    values = shown_values(finding)
    texts = {name: clipped(getattr(values, name), _MAX_VALUE) for name in ("expected", "actual")}
    call = clipped(finding.detail.get("call", ""), _MAX_VALUE)
    return {"call": call, "values": values._asdict() | texts, "facts": _facts(finding)}


def _details(finding: Finding, summary: Summary, report: str) -> dict[str, Any]:
    """`report` is the path of a cause's bug report, if this finding shows that cause best."""
    run, others = summary.run, summary.other_dtypes.get(finding.id, {})
    portable = _portable_command(finding, run)
    return {
        **_example(finding),
        "examples": {
            dtype: _example(from_fields(Finding, {**vars(result), "id": finding.id}))
            for dtype, result in others.items()
        },
        "command": printable(portable or (finding.command if "layer" in finding.detail else "")),
        "is_portable": bool(portable),
        "report": printable(run.text_of(report)),
        "path": printable(finding.repro),
        "source": printable(run.text_of(finding.repro)),
        "plot": _points(finding.plot),
    }


def _facts(finding: Finding) -> list[tuple[str, str]]:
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
        ("Passes", detail.get("passing")),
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
        *_origin(finding.meta),
    ]
    return [(label, clipped(value, 2000)) for label, value in labelled if value]


def _number(value: object) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    return f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def _origin(meta: object) -> list[tuple[str, object]]:
    if isinstance(meta, dict) and {"source", "code"} <= meta.keys():
        return [("Your line", f"{meta['source']}: {meta['code']}"), ("In the library", meta.get("library"))]
    if isinstance(meta, dict):
        return [("Origin", ", ".join(f"{name}: {value}" for name, value in meta.items()))]
    return [("Origin", "" if meta is None else str(meta))]


def _portable_command(finding: Finding, run: StoredRun) -> str:
    """The finding's command, with its calls in it: a reader of the page lacks the run's folder."""
    calls = run.text_of(finding.call_file).splitlines()
    flags = rerun_flags(finding, run.info.options)
    if not (calls and flags):
        return ""
    file = quoted(f"./{finding.id}.jsonl")
    return f"printf '%s\\n' {command_line(calls)} > {file}\ndifftest run {file} {command_line(flags)}"


def _points(plot: list[list[float]]) -> list[tuple[float, float | None]]:
    """The plot's points, thinned to the worst error of each stretch of inputs. An error that is not finite becomes None."""
    points = sorted((x, abs(y) if math.isfinite(y) else math.inf) for x, y in plot if math.isfinite(x))
    step = math.ceil(len(points) / MAX_POINTS) or 1
    worst = (max(points[start : start + step], key=lambda p: p[1]) for start in range(0, len(points), step))
    return [(float(f"{x:.6g}"), float(f"{y:.3g}") if y < 1e300 else None) for x, y in worst]
