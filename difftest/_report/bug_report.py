"""A finding or a cause in words: for the terminal, and as a bug report ready to paste."""

import re
from collections.abc import Mapping, Sequence

from difftest._data.causes import Cause
from difftest._data.findings import Finding, what_its_script_does
from difftest._data.folders import PathHider
from difftest._data.manifests import RunInfo
from difftest._report.markdown import code
from difftest._report.text import printable, shown_values

Rows = list[tuple[str, str]]


def title(finding: Finding) -> str:
    what = ", ".join(finding.kinds) or finding.verdict
    return f"{finding.op} on {finding.backend} ({finding.device}; {', '.join(finding.modes)}), {finding.check}: {what}"


def facts(finding: Finding) -> Rows:
    detail, shown = finding.detail, shown_values(finding)
    rows = [("call", detail.get("call", ""))]
    for side, text in (("reference", shown.expected), (finding.backend, shown.actual)):
        rows.append((side, f"gradients {text}" if text and shown.are_gradients else text))
    if finding.kind not in (None, "raises", "capture"):
        rows.append(("difference", finding.message))
    if len(shown.elements) > 1 or not shown.actual:
        listed = (f"{index} is {actual}, not {right}" for index, actual, right in shown.elements)
        rows.append(("elements", "; ".join(listed)))
    if "worst" in detail:
        worst = f"{float(detail['worst']):.3g} at {detail['index']}"
        rows.append(("worst error", f"{worst}; tolerance: {detail['tolerance']}"))
    if side := detail.get("wrong", ""):
        who = {"target": f"{finding.backend} is", "reference": "the reference is", "both": "both are"}[side]
        size = f" by {detail['ulps']:g} ULPs" if "ulps" in detail else ""
        rows.append(("referee", f"{who} wrong{size}; {detail['referee']} gives {detail['truth']}"))
    if isinstance(finding.meta, dict) and isinstance(finding.meta.get("source"), str):
        rows += [("your line", finding.meta["source"]), ("library", str(finding.meta.get("library", "")))]
    rows.append(("why", detail.get("why", "")))
    rows += [("at fault", finding.blame), ("label", finding.label), ("known", finding.reason)]
    return [(name, text) for name, text in rows if text]


def cause_facts(cause: Cause, best: Finding) -> Rows:
    rows = [
        ("class", cause.class_name),
        ("history", cause.history),
        ("deliberate", cause.deliberate),
        *facts(best),
    ]
    return [(name, text) for name, text in rows if text]


def scope(finding: Finding) -> str:
    """Where a finding shows, in a line."""
    # A case that is a Python function has the spelling "function", which names nothing.
    named = (spelling for spelling in finding.spellings or [finding.spelling] if spelling != "function")
    spellings = " or ".join(named) or finding.op
    inputs = " ".join(filter(None, (finding.edge, finding.dtype)))
    where = [finding.device, *finding.all_modes, finding.check, inputs]
    return f"{spellings} on {finding.backend} ({', '.join(filter(None, where))})"


def of_finding(finding: Finding, script: str, info: RunInfo, hider: PathHider) -> str:
    return printable(hider.text(_markdown(title(finding), facts(finding), script, [finding], info)))


def of_cause(
    cause: Cause, findings: Mapping[str, Finding], script: str, info: RunInfo, hider: PathHider
) -> str:
    own = [findings[id] for id in cause.findings]
    others = "\n".join(f"- {code(scope(finding), 1000)}" for finding in own[1:])
    also = [f"## What else it affects\n\nThese have in common {code(cause.joined_by, 1000)}.\n\n{others}"]
    heading = re.sub(r"[\\`*\[\]<>@#&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", hider.text(cause.title))
    text = _markdown(heading, cause_facts(cause, own[0]), script, own, info, also if others else [])
    return printable(hider.text(text))


def _markdown(
    heading: str,
    rows: Rows,
    script: str,
    findings: Sequence[Finding],
    info: RunInfo,
    more: Sequence[str] = (),
) -> str:
    width, reference = max((len(name) for name, _ in rows), default=0), info.options.reference
    described = "\n".join(f"{name:{width}}  {text}" for name, text in rows)
    names = dict.fromkeys([*(finding.backend for finding in findings), reference])
    sides = {name: info.backends[name] for name in names if name in info.backends}
    environment = "\n".join(
        f"- {name}: {side.version_text} on {side.processor}" for name, side in sides.items()
    )
    sections = [
        f"# {heading}",
        f"## What happens\n\nThe reference is {reference}, on the CPU in eager mode.\n\n{_fenced(described, 'text')}",
        f"## To reproduce\n\nThis script {what_its_script_does(findings[0].label)}.\n\n{_fenced(script, 'python')}",
        *more,
        f"## Environment\n\n{environment}",
    ]
    return "\n\n".join(sections) + "\n"


def _fenced(text: str, language: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
