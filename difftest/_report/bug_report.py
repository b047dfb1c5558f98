"""A finding or a cause as a bug report, ready to paste for someone who has never heard of difftest."""

import re
from collections.abc import Mapping, Sequence

from difftest._data.causes import Cause
from difftest._data.failures import error_line
from difftest._data.findings import NOT_SHOWN, UNSTABLE, Finding
from difftest._data.folders import PathHider
from difftest._data.manifests import RunInfo
from difftest._report.facts import Rows, origin
from difftest._report.markdown import code
from difftest._report.text import printable, shown_values

_MOST_OTHERS = 12
_WARNINGS = {
    UNSTABLE: "The script does not fail on every run.",
    NOT_SHOWN: "This script runs the same code alone, and does not show the difference.",
}


def of_finding(finding: Finding, headline: str, script: str, info: RunInfo, hider: PathHider) -> str:
    return printable(hider.text(_markdown(_heading(headline, hider), [finding], script, info)))


def of_cause(
    cause: Cause, findings: Mapping[str, Finding], script: str, info: RunInfo, hider: PathHider
) -> str:
    own = [findings[id] for id in cause.findings]
    notes = [
        f"{name}: {code(text, 1000)}"
        for name, text in (("History", cause.history), ("It may be meant", cause.deliberate))
        if text
    ]
    heading = _heading(cause.headline or cause.title, hider)
    return printable(hider.text(_markdown(heading, own, script, info, notes, _others(cause, own))))


def _heading(text: str, hider: PathHider) -> str:
    """A name with underscores at its ends is set as code, where backslashes would show in a tracker's title field."""

    def escaped(word: re.Match[str]) -> str:
        if re.fullmatch(r"[\w.]+", word[0]) and re.search(r"(?<![^\W_])_|_(?![^\W_])", word[0]):
            return f"`{word[0]}`"
        return re.sub(r"[\\`*\[\]<>@#&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", word[0])

    return re.sub(r"\S+", escaped, hider.text(text))


def _others(cause: Cause, findings: Sequence[Finding]) -> list[str]:
    """One line for each other op or check, and none for the same again in another dtype or on another edge."""
    titles: dict[tuple[str, ...], str] = {}
    for finding, title in zip(findings, cause.titles, strict=False):
        titles.setdefault((finding.subject, finding.backend, finding.failed_check), title)
    # Where all are on one backend, that backend's maintainer needs no telling.
    named = f" on {cause.backends[0]} " if len(cause.backends) == 1 else " "
    lines = [f"- {code(title.replace(named, ' ', 1), 1000)}" for title in list(titles.values())[1:]]
    more = [f"- and {len(lines) - _MOST_OTHERS} more"] * (len(lines) > _MOST_OTHERS)
    listed = "\n".join(lines[:_MOST_OTHERS] + more)
    return [f"## What else it affects\n\nThese seem to have the same cause:\n\n{listed}"] if lines else []


def _markdown(
    heading: str,
    findings: Sequence[Finding],
    script: str,
    info: RunInfo,
    notes: Sequence[str] = (),
    more: Sequence[str] = (),
) -> str:
    best, rows = findings[0], _what_happens(findings[0])
    width = max((len(name) for name, _ in rows), default=0) + 1
    described = "\n".join(f"{name + ':':{width}} {text}" for name, text in rows)
    names = dict.fromkeys([*(finding.backend for finding in findings), info.options.reference])
    sides = {name: info.backends[name] for name in names if name in info.backends}
    environment = [f"- {side.version_text} on {side.processor}" for side in sides.values()]
    environment += [f"- It shows in these modes: {', '.join(best.all_modes)}"] * (len(best.all_modes) > 1)
    sections = [
        f"# {heading}",
        "## What happens",
        _fenced(described, "text"),
        f"The nearest call that works is {code(best.detail['passing'], 1000)}."
        if "passing" in best.detail
        else "",
        *notes,
        "## To reproduce",
        _WARNINGS.get(best.label, ""),
        _fenced(script, "python"),
        "It reads `arrays.npz`, which is attached." * bool(re.search(r"arrays(\.\d+)?\.npz", script)),
        *more,
        "## Environment",
        "\n".join(environment),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _what_happens(finding: Finding) -> Rows:
    detail, (actual, expected) = finding.detail, _answers(finding)
    reference, is_refereed = detail.get("reference", ""), detail.get("wrong") in ("reference", "both")
    is_plain_to_see = detail.get("total", 1) == 1 and not any(detail.get("path", ())) and bool(actual)
    is_plain_to_see &= (
        finding.kind not in ("aliasing", "strides", "capture", "default") and "layer" not in detail
    )
    has_truth = "truth" in detail and (is_refereed or finding.kind == "precision")
    rows = [
        ("Call", detail.get("failing") or detail.get("call", "")),
        ("Actual", actual),
        (reference if is_refereed else f"Expected{f' ({reference})' * bool(reference)}", expected),
        ("Difference", "" if is_plain_to_see else finding.message),
        ("True value", f"{detail['truth']}, by {detail['referee']}" if has_truth else ""),
        ("Why", detail.get("why", "")),
        *((name.capitalize(), text) for name, text in origin(finding)),
        ("At fault", finding.blame),
    ]
    return [(name or "Reference", text) for name, text in rows if text]


def _answers(finding: Finding) -> tuple[str, str]:
    """What the backend gave, and what the reference did."""
    detail, shown = finding.detail, shown_values(finding)
    if finding.kind == "mutation":
        return f"{detail.get('where')} ends as {detail.get('found')}", f"it ends as {detail.get('wanted')}"
    label = "gradients " * (finding.in_gradient and not shown.expected.startswith("raises"))
    expected = shown.expected and label + shown.expected
    if finding.kind == "raises" and "error_text" in detail:
        return f"raises {error_line(detail)}", expected
    if finding.verdict != "differ":
        # What follows the signal is the last line of the log, which may be of anything.
        return shown.actual.partition(". ")[0], expected
    return shown.actual and label + shown.actual, expected


def _fenced(text: str, language: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
