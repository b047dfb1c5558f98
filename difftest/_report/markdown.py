"""Markdown: a summary for CI, and a compatibility table for documentation."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from difftest._data.causes import Cause
from difftest._data.findings import Finding
from difftest._data.op_families import distinct_name
from difftest._data.results import FAILING, KINDS
from difftest._report.required import UNMET
from difftest._report.summary import STATES, Summary, gravest
from difftest._report.text import counted, one_line

MAX_SUMMARY = 60_000  # bytes; a comment on GitHub holds 65,536 characters
_MAX_CAUSES = 50
_MAX_LINES = 10


def code(text: object, limit: int = 200) -> str:
    """A code span. Only there is text safe from links, mentions and emoji as well as from markup."""
    line = one_line(text, limit)
    if not line:
        return ""
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def _name(text: object) -> str:
    """The text as it is if it is plain words, such as a backend or a kind, and else as a code span."""
    return str(text) if re.fullmatch(r"[A-Za-z0-9 -]{0,40}", str(text)) else code(text, 80)


def _row(cells: Iterable[str]) -> str:
    # Tables are split before code spans are read. Some renderers pair backslashes while they split and some
    # do not, so a space keeps the text's own backslash apart from ours.
    return "| " + " | ".join(cell.replace("\\|", "\\ |").replace("|", "\\|") for cell in cells) + " |"


def _head(*cells: str, numbers: int = 0) -> list[str]:
    return [_row(cells), _row(["---"] * (len(cells) - numbers) + ["---:"] * numbers)]


def _listed(title: str, lines: Sequence[object]) -> list[str]:
    more = [f"- and {len(lines) - _MAX_LINES:,} more"] if len(lines) > _MAX_LINES else []
    return [title, "", *(f"- {code(line, 300)}" for line in lines[:_MAX_LINES]), *more, ""] if lines else []


def _backends(summary: Summary) -> list[str]:
    totals = summary.totals
    states = list(dict.fromkeys(["agree", "differ", *filter(totals.get, STATES)]))
    labels = [STATES[state].label.capitalize() for state in states]
    lines = _head("Backend", "Distinct ops compared", *labels, numbers=len(states) + 1)
    for backend, counts in summary.backends.items():
        numbers = [len(summary.compared[backend]), *(counts[state] for state in states)]
        lines.append(_row([_name(backend), *(f"{number:,}" for number in numbers)]))
    versions = {name: summary.versions(name) for name in summary.run.info.backends}
    return [*lines, "", *(f"- {_name(name)}: {code(text)}" for name, text in versions.items() if text), ""]


def _opening(summary: Summary) -> list[str]:
    reference = summary.run.info.reference
    against = f", against {code(reference)}" if reference else ""
    return [
        f"{counted(summary.totals.total(), 'result')} on {counted(len(summary.targets), 'target')}{against}.",
        "",
        *_listed("**The run is incomplete:**", summary.problems),
        *_backends(summary),
    ]


def render_summary(summary: Summary) -> str:
    info, new = summary.run.info, summary.new_causes
    stale = [f"{rule.origin}: {rule.reason}" for rule in info.stale]
    lines = [
        f"## difftest: {summary.headline}",
        "",
        *_opening(summary),
        *_listed("**Compared in the baseline, and no longer:**", info.lost),
        *_listed(f"**{UNMET}:**", info.unmet),
        *_listed("Notes:", [*info.notes, *(line for line in info.uncompared if line not in info.problems)]),
        *_listed("Rules for known differences that no longer show:", stale),
    ]
    if known := len(summary.causes) - len(new):
        lines += [f"Not listed: {counted(known, 'known cause')}.", ""]
    if new:
        joined = counted(sum(not finding.known for finding in summary.findings.values()), "new finding")
        lines += ["### New causes, gravest first", "", f"They account for {joined}.", ""]
        lines += _head("Cause", "Id", "Class", "Backends", "Call", "Difference", "Script")
        bytes_left = MAX_SUMMARY - len("\n".join(lines).encode()) - 200
        shown = 0
        for row in (_cause_row(cause, summary.findings[cause.findings[0]]) for cause in new[:_MAX_CAUSES]):
            bytes_left -= len(row.encode()) + 1
            if bytes_left < 0:
                break
            lines.append(row)
            shown += 1
        if shown < len(new):
            lines += ["", f"And {len(new) - shown:,} more, which the HTML report lists."]
    return "\n".join(lines).rstrip() + "\n"


def _cause_row(cause: Cause, best: Finding) -> str:
    backends = ", ".join(map(_name, cause.backends))
    named = [code(cause.title, 300), code(cause.id), _name(cause.class_name), backends]
    return _row([*named, code(best.detail.get("call") or best.sample), code(best.message), code(cause.repro)])


def render_table(summary: Summary) -> str:
    states: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    kinds: dict[tuple[str, str], set[str]] = defaultdict(set)
    for (op, target, _), group in summary.groups.items():
        cell = (distinct_name(op), target.backend)
        kinds[cell] |= group.kinds
        for (_, verdict, state), count in group.counts.items():
            # The table says what the frameworks do, whether or not that was known.
            states[cell][verdict if state == "known" else state] += count
    modes = ", ".join(dict.fromkeys(_name(target.mode) for target in summary.targets))
    lines = [
        "# Compatibility table",
        "",
        f"Generated by `difftest report --table`. Modes: {modes or 'none'}.",
        *_opening(summary),
        "A row joins an op with its method, its operator and its in-place form. An op is compared when",
        "at least one of its calls gave values that agree, or differs. Known differences are included.",
        "",
        *_head("Cell", "Meaning"),
        "| ✓ 40 | All 40 results that were compared agree |",
        "| ≠ 3/40 value | 3 of 40 results fail, with these kinds; ‼ if one is a crash, ∞ if a timeout |",
        "| (+5 ∅) | 5 more results were not compared, most often for a dtype that the backend lacks |",
        "| ∅ unsupported, » skipped, ? error, = both reject, not run | No value was compared |",
        "",
        *_head("Op", *map(_name, summary.backends)),
    ]
    for op in sorted({op for op, _ in states}, key=lambda op: (op.lower(), op)):
        lines.append(
            _row([code(op), *(_cell(states[op, name], kinds[op, name]) for name in summary.backends)])
        )
    return "\n".join(lines) + "\n"


def _cell(states: Counter[str], kinds: set[str]) -> str:
    if not states:
        return "not run"
    failing = sum(states[state] for state in FAILING)
    compared = failing + states["agree"] + states["rejected"]
    if not failing and not states["agree"]:
        state = STATES[gravest(states)]
        return f"{state.symbol} {state.label}"
    rest = f" (+{states.total() - compared:,} ∅)" if states.total() > compared else ""
    if not failing:
        return f"✓ {compared:,}{rest}"
    rank = {kind: index for index, kind in enumerate(("crash", "timeout", *KINDS))}
    listed = ", ".join(map(_name, sorted(kinds, key=lambda kind: (rank.get(kind, len(rank)), kind))))
    return f"{STATES[gravest(states)].symbol} {failing:,}/{compared:,} {listed}{rest}"
