"""A finding in words: for the terminal, and as a bug report ready to paste."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from difftest._data.findings import Finding
from difftest._run.options import Options


def title(finding: Finding) -> str:
    what = ", ".join(finding.kinds) or finding.verdict
    return f"{finding.op} on {finding.backend} ({finding.device}; {', '.join(finding.modes)}), {finding.check}: {what}"


def facts(finding: Finding) -> list[tuple[str, str]]:
    detail = finding.detail
    rows = [
        ("call", detail.get("call", "")),
        ("reference", detail.get("expected", "")),
        (finding.backend, detail.get("actual", "")),
    ]
    if finding.kind not in (None, "raises", "capture"):
        rows.append(("difference", finding.message))
    if "worst" in detail:
        rows.append(
            (
                "worst error",
                f"{float(detail['worst']):.3g} at {detail['index']}; tolerance: {detail['tolerance']}",
            )
        )
    if side := detail.get("wrong"):
        who = {"target": f"{finding.backend} is", "reference": "the reference is", "both": "both are"}[side]
        size = f" by {detail['ulps']:g} ULPs" if "ulps" in detail else ""
        rows.append(("referee", f"{who} wrong{size}; {detail['referee']} gives {detail['truth']}"))
    if isinstance(finding.meta, dict) and isinstance(finding.meta.get("source"), str):
        rows.append(("your line", finding.meta["source"]))
    rows += [("at fault", finding.blame), ("label", finding.label), ("known", finding.reason)]
    return [(name, text) for name, text in rows if text]


def markdown(finding: Finding, script: str, backends: Mapping[str, Any], reference: str) -> str:
    width = max(len(name) for name, _ in facts(finding))
    described = "\n".join(f"{name:{width}}  {text}" for name, text in facts(finding))
    environment = "\n".join(
        f"- {name}: {', '.join(f'{package} {version}' for package, version in backends[name]['versions'].items())}"
        f" on {backends[name]['processor']}"
        for name in dict.fromkeys((finding.backend, reference))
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


def shown_path(path: Path | str) -> str:
    absolute = Path(path).absolute()
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else absolute)


def rerun_command(finding: Finding, call_file: Path, options: Options, case_files: list[str]) -> str:
    backends = list(dict.fromkeys((finding.backend, options.reference)))
    words = ["difftest", "run", shown_path(call_file), "--backends", ",".join(backends)]
    words += ["--devices", finding.device, "--modes", finding.mode, "--checks", finding.check]
    if options.reference != "torch" or "@" in finding.backend:
        words += ["--reference", options.reference]
    words += [word for path in case_files for word in ("--cases", shown_path(path))]
    words += [
        word
        for name in backends
        if name in options.python
        for word in ("--python", f"{name}={options.python[name]}")
    ]
    defaults = Options()
    for name in ("seed", "timeout"):
        if getattr(options, name) != getattr(defaults, name):
            words += [f"--{name}", str(getattr(options, name))]
    flags = {
        "--no-known": not options.known,
        "--inductor": options.inductor,
        "--framework-threads": not options.tuned,
    }
    return shlex.join([*words, *(flag for flag, wanted in flags.items() if wanted)])
