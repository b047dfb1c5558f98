"""A finding or a cause as a bug report, ready to paste for someone who has never heard of difftest."""

import re
from collections.abc import Iterator, Mapping, Sequence

from difftest._compare.referee import EXACT
from difftest._data.causes import Cause
from difftest._data.failures import error_line
from difftest._data.findings import NOT_SHOWN, UNSTABLE, Finding
from difftest._data.folders import PathHider
from difftest._data.manifests import RunInfo
from difftest._data.sentences import listed
from difftest._report.facts import Rows, origin
from difftest._report.markdown import code
from difftest._report.text import one_line, printable, shown_values

_MOST_OTHERS = 40
_DERIVATIVES = {
    "grad": "Gradient of",
    "backward": "backward() of",
    "gradgrad": "Second-order gradient of",
    "jvp": "Forward-mode derivative of",
}
_SEEN_ONCE = (
    "It showed once, in a process that had made many other calls, and not again. The script may well pass."
)
_WARNINGS = {
    UNSTABLE: "The script does not fail on every run.",
    NOT_SHOWN: "This script runs the same code alone, and does not show the difference.",
}


def of_finding(finding: Finding, headline: str, script: str, info: RunInfo, hider: PathHider) -> str:
    return printable(hider.text(_markdown(_escaped(headline, hider), [finding], script, info)))


def of_cause(
    cause: Cause, findings: Mapping[str, Finding], script: str, info: RunInfo, hider: PathHider
) -> str:
    own = [findings[id] for id in cause.findings]
    notes = [f"History: {code(cause.history, 1000)}" * bool(cause.history), *_standing(cause, own[0], hider)]
    heading = _escaped(cause.headline or cause.title, hider)
    return printable(hider.text(_markdown(heading, own, script, info, notes, _others(own))))


def _standing(cause: Cause, best: Finding, hider: PathHider) -> Iterator[str]:
    """What the report asks for, where that is not plainly a fix, and what the framework says on the matter."""
    reference, quotes = best.detail.get("reference", "the reference"), best.detail.get("quotes", [])
    documented = best.detail.get("documented", "")
    if cause.deliberate:
        yield f"This seems to be deliberate, so it is no bug, but a trap for code that is ported from {reference}."
        yield "" if documented or (quotes and best.kind == "default") else _escaped(cause.deliberate, hider)
    elif best.kind == "accepts" and cause.harm == "convention":
        yield f"Conventions differ here: {reference} rejects the call. If it is accepted by oversight, it needs a check."
    elif cause.harm == "convention":
        yield f"This is a difference of convention, which matters to code that is ported from {reference}."
    quotes = [documented] if documented else quotes
    if lines := [f"> {_escaped(one_line(quote, 1000), hider)}" for quote in quotes]:
        yield "The docstring says:\n\n" + "\n>\n".join(lines)


def _escaped(text: str, hider: PathHider) -> str:
    """A name with underscores at its ends is set as code, where backslashes would show in a tracker's title field."""

    def escaped(word: re.Match[str]) -> str:
        if re.fullmatch(r"[\w.]+", word[0]) and re.search(r"(?<![^\W_])_|_(?![^\W_])", word[0]):
            return f"`{word[0]}`"
        return re.sub(r"[\\`*\[\]<>@#&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", word[0])

    return re.sub(r"\S+", escaped, hider.text(text))


def _others(findings: Sequence[Finding]) -> list[str]:
    """Names only, since the triggers of these findings were not looked for."""
    has_several_backends = len({finding.backend for finding in findings}) > 1
    named = (
        code(finding.subject, 1000)
        + f" on {code(finding.backend, 100)}" * has_several_backends
        + " (its gradient)" * (finding.in_gradient and not findings[0].in_gradient)
        for finding in findings
    )
    names = list(dict.fromkeys(named))[1:]
    names[_MOST_OTHERS:] = [f"{len(names) - _MOST_OTHERS} more"] * (len(names) > _MOST_OTHERS)
    return [f"## What else it affects\n\nThe same cause seems to affect {listed(names)}."] if names else []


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
        f"The nearest call that {'both accept' if best.kind == 'accepts' else 'works'} is {code(best.detail['passing'], 1000)}."
        if "passing" in best.detail
        else "",
        *notes,
        "## To reproduce",
        _SEEN_ONCE if "seen_once" in best.detail else _WARNINGS.get(best.label, ""),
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
    # The first few elements of a large array seldom show the difference.
    if "elements" in detail and "..." in actual + expected:
        actual = expected = ""
    is_plain_to_see = actual and finding.kind not in ("strides", "capture") and "layer" not in detail
    has_truth = "truth" in detail and (
        is_refereed or (finding.kind == "precision" and detail["referee"] == EXACT)
    )
    of = f", with respect to {detail['with_respect_to']}" if "with_respect_to" in detail else ""
    rows = [
        (
            _DERIVATIVES.get(finding.failed_check, "Call"),
            (detail.get("failing") or detail.get("call", "")) + of,
        ),
        *((label, text) for label, text in detail.get("weighting", ())),
        ("Actual", actual),
        (reference if is_refereed else f"Expected{f' ({reference})' * bool(reference)}", expected),
        ("Difference", "" if is_plain_to_see else _difference(finding)),
        ("True value", f"{detail['truth']}, by {detail['referee']}" if has_truth else ""),
        ("Only when", "it is compiled together with the script's other calls" * ("together" in detail)),
        ("Why", detail.get("why", "")),
        *((name.capitalize(), text) for name, text in origin(finding)),
        ("At fault", finding.blame),
    ]
    return [(name or "Reference", text) for name, text in rows if text]


def _difference(finding: Finding) -> str:
    detail = finding.detail
    if "elements" not in detail or "layer" in detail or finding.kind not in ("value", "precision"):
        return finding.message
    part = f" of {detail['where']}" * (detail["where"].startswith("output[") and not finding.in_gradient)
    return f"{detail['differing']:,} of {detail['total']:,} elements{part} are off, by up to {float(detail['worst']):.2g}"


def _answers(finding: Finding) -> tuple[str, str]:
    """What the backend gave, and what the reference did."""
    detail, shown = finding.detail, shown_values(finding)
    if finding.kind == "aliasing" and "found" in detail:
        given, due = (
            f"shares memory with {own}" if own else "a copy" for own in (detail["found"], detail["wanted"])
        )
        return given, due
    if finding.kind == "mutation":
        tensor = "the first tensor" if detail.get("where") == "input 0" else detail.get("where")
        return f"{tensor} ends as {detail.get('found')}", f"it ends as {detail.get('wanted')}"
    actual, expected = shown.actual, shown.expected
    if finding.in_gradient:
        actual, expected = detail.get("gradients") or map(_untupled, (actual, expected))
    expected *= bool(shown.expected)
    if finding.kind == "raises" and "error_text" in detail:
        return f"raises {error_line(detail)}", expected
    if finding.verdict != "differ":
        # What follows the signal is the last line of the log, which may be of anything.
        return actual.partition(". ")[0], expected
    return actual, expected


def _untupled(text: str) -> str:
    return text[1:-2] if text.startswith("(") and text.endswith(",)") else text


def _fenced(text: str, language: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
