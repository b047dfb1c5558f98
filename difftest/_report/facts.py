"""What is known of a finding or a cause, as labelled rows for the terminal and for test reports."""

from collections import Counter

from difftest._data.causes import Cause
from difftest._data.findings import UNSTABLE, Finding
from difftest._report.text import shown_values, some

Rows = list[tuple[str, str]]


def title(finding: Finding) -> str:
    what = ", ".join(finding.kinds) or finding.verdict
    return f"{finding.op} on {finding.backend} ({finding.device}; {', '.join(finding.modes)}), {finding.check}: {what}"


def facts(finding: Finding) -> Rows:
    detail, shown = finding.detail, shown_values(finding)
    rows = [("call", detail.get("failing") or detail.get("call", ""))]
    for side, text in (
        (detail.get("reference", "reference"), shown.expected),
        (finding.backend, shown.actual),
    ):
        rows.append((side, f"gradients {text}" if text and shown.are_gradients else text))
    is_one_number = detail.get("total") == 1 and shown.actual and not any(detail.get("path", ()))
    if finding.kind not in (None, "raises", "capture") and not is_one_number:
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
    rows += [("batch", _batch(finding)), ("passes", detail.get("passing", "")), *origin(finding)]
    rows.append(("why", detail.get("why", "")))
    rows += [("at fault", finding.blame), ("label", finding.label), ("known", finding.reason)]
    return [(name, text) for name, text in rows if text]


def _batch(finding: Finding) -> str:
    """The other calls of the compilation in which it failed, if it works alone."""
    members = Counter(sample for sample, _ in finding.detail.get("together", {}).get("calls", ()))
    own_spellings = members.pop(finding.sample, 0)
    others = ["its other spellings"] * (own_spellings > 1) + list(members)
    doubt = ". Any of these may be the cause" * (finding.label == UNSTABLE)
    return f"it works alone, and failed in one compilation with {some(others, 5)}{doubt}" if others else ""


def origin(finding: Finding) -> Rows:
    """The user's line and the library's, for a traced call or a module."""
    meta = finding.meta
    if not (isinstance(meta, dict) and isinstance(meta.get("source"), str)):
        return []
    line = ": ".join(filter(None, (meta["source"], str(meta.get("code", "")))))
    return [("your line", line), ("library", str(meta.get("library", "")))]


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
