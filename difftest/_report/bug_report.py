"""A finding in words: for the terminal, and as a bug report ready to paste."""

import re
from collections.abc import Mapping

from difftest._data.findings import Finding
from difftest._data.outcomes import BackendInfo


def title(finding: Finding) -> str:
    what = ", ".join(finding.kinds) or finding.verdict
    return f"{finding.op} on {finding.backend} ({finding.device}; {', '.join(finding.modes)}), {finding.check}: {what}"


def facts(finding: Finding) -> list[tuple[str, str]]:
    detail = finding.detail
    shown = detail.get("call", ""), detail.get("expected", ""), detail.get("actual", "")
    rows = list(zip(("call", "reference", finding.backend), shown, strict=True))
    if finding.kind not in (None, "raises", "capture"):
        rows.append(("difference", finding.message))
    if "worst" in detail:
        worst = f"{float(detail['worst']):.3g} at {detail['index']}"
        rows.append(("worst error", f"{worst}; tolerance: {detail['tolerance']}"))
    if side := detail.get("wrong"):
        who = {"target": f"{finding.backend} is", "reference": "the reference is", "both": "both are"}[side]
        size = f" by {detail['ulps']:g} ULPs" if "ulps" in detail else ""
        rows.append(("referee", f"{who} wrong{size}; {detail['referee']} gives {detail['truth']}"))
    if isinstance(finding.meta, dict) and isinstance(finding.meta.get("source"), str):
        rows.append(("your line", finding.meta["source"]))
    rows += [("at fault", finding.blame), ("label", finding.label), ("known", finding.reason)]
    return [(name, text) for name, text in rows if text]


def markdown(finding: Finding, script: str, backends: Mapping[str, BackendInfo], reference: str) -> str:
    width = max(len(name) for name, _ in facts(finding))
    described = "\n".join(f"{name:{width}}  {text}" for name, text in facts(finding))
    sides = {name: backends[name] for name in (finding.backend, reference)}
    environment = "\n".join(
        f"- {name}: {each.version_text} on {each.processor}" for name, each in sides.items()
    )
    sections = [
        f"# {title(finding)}",
        f"## What happens\n\nThe reference is {reference}, on the CPU in eager mode.\n\n{_fenced(described, 'text')}",
        f"## To reproduce\n\nThis script exits non-zero while the difference lasts.\n\n{_fenced(script, 'python')}",
        f"## Environment\n\n{environment}",
    ]
    return "\n\n".join(sections) + "\n"


def _fenced(text: str, language: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
