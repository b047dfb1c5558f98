"""A finding's scripts as a test in the style of MindSpore's own, which needs nothing of difftest."""

import ast
import re
import textwrap
from collections.abc import Mapping
from typing import NamedTuple

from difftest._data.findings import Finding
from difftest._data.outcomes import Mode
from difftest._data.script_kit import ScriptKit
from difftest._report.text import one_line
from difftest._source.formatting import WIDTH, formatted
from difftest._source.rewriting import names_in

# MindSpore's `arg_mark` applies these marks: a platform, a level, the cards, and whether a gate needs the test.
_PLATFORMS = {"cpu": "cpu_linux", "gpu": "platform_gpu", "ascend": "platform_ascend"}
_OTHER_MARKS = ("level1", "onecard", "unessential")
_EXPECTATIONS = {
    "crash": "The process survives, and the call ends as it does in {}.",
    "timeout": "The call ends, as it does in {}.",
    "accepts": "The call raises an error, as it does in {}.",
    "raises": "The call succeeds, as it does in {}.",
    "message": "The call raises the declared error.",
    "capture": "The call is captured as expected.",
}
_IMPORTS = (ast.Import, ast.ImportFrom)


class _Variant(NamedTuple):
    """A script, and the modes in which one test runs it."""

    modes: list[Mode]
    script: str


def regression_test(finding: Finding, headline: str, script: str, kit: ScriptKit) -> str:
    variants, top, tests = _variants({finding.mode: script, **finding.scripts}, kit), list[str](), []
    name = "_".join([*re.findall(r"[a-z0-9]+", finding.op.rpartition(".")[2].lower()), finding.failed_check])
    is_fatal = finding.verdict != "differ"
    for index, (modes, text) in enumerate(variants):
        suffix, body = f"_{modes[-1]}" * bool(index), _body(text, top)
        marks = [f"@pytest.mark.{mark}" for mark in (_PLATFORMS[finding.device], *_OTHER_MARKS)]
        if parameter := "mode" if kit.select_mode else "":
            constants = ", ".join(kit.mode_constants[mode] for mode in modes)
            marks.append(f"@pytest.mark.parametrize('mode', [{constants}])")
            chosen = re.escape(kit.select_mode).replace(r"\{\}", r"[\w.]+")
            body = "\n".join(
                [kit.select_mode.format(parameter), re.sub(rf"(?m)^{chosen}\n", "", body).strip()]
            )
        if is_fatal:
            top.append(_function(f"run{suffix}({parameter})", body))
            arguments = [
                "__file__",
                *[repr(f"run{suffix}")] * (len(variants) > 1),
                *["str(mode)"] * bool(parameter),
            ]
            body = f"# It would take pytest with it.\nsubprocess.run([sys.executable, {', '.join(arguments)}], check=True)"
        docstring = _docstring(finding, headline)
        tests.append(
            "\n".join([*marks, _function(f"test_{name}{suffix}({parameter})", f"{docstring}\n{body}")])
        )
    if is_fatal:
        call = "run({})" if len(variants) == 1 else "globals()[sys.argv[1]]({})"
        tests.append(
            f"if __name__ == '__main__':\n    {call.format('int(sys.argv[-1])' * bool(kit.select_mode))}"
        )
    imports = [
        "import subprocess, sys" * is_fatal,
        "import pytest",
        kit.mode_import * (kit.mode_import not in top),
    ]
    return formatted("\n".join([*imports, *top, *tests]), prune=False)


def _variants(scripts: Mapping[Mode, str], kit: ScriptKit) -> list[_Variant]:
    """A module that is written for a compiled mode runs in eager mode too, so one test takes both."""
    compiled = [mode for mode in scripts if mode in kit.nets]
    shared = [mode for mode in scripts if mode == "eager" and compiled and kit.select_mode] + compiled[:1]
    own = [_Variant([mode], script) for mode, script in scripts.items() if mode not in (*shared, *compiled)]
    return [_Variant(shared, scripts[compiled[0]]), *own] if compiled else own


def _body(script: str, top: list[str]) -> str:
    """The script's own work. Its imports, all that precedes them, and the functions that can stand alone go to `top`."""
    ast.parse(script)  # The user may have edited it, and this error names the line.
    text = formatted(re.sub(r"\A(#.*\n)*", "", script), prune=False)
    nodes, lines = ast.parse(text).body, text.splitlines()
    first = 1 + max((index for index, node in enumerate(nodes) if isinstance(node, _IMPORTS)), default=-1)
    definitions = (ast.FunctionDef, ast.ClassDef)
    variables = {
        name.id
        for node in nodes[first:]
        if not isinstance(node, definitions)
        for name in ast.walk(node)
        if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store)
    }
    body, start = [], 0
    for index, node in enumerate(nodes):
        source, start = "\n".join(lines[start : node.end_lineno]), node.end_lineno or 0
        if isinstance(node, definitions):
            own = {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
            opening = re.compile(rf"(?m)^(def|class) {node.name}\(")
            is_taken = any(opening.search(other) and other != source.strip() for other in top)
            if index >= first and (is_taken or (names_in(node) - own) & variables):
                variables.add(node.name)
        if index < first or (isinstance(node, definitions) and node.name not in variables):
            top += [source.strip()] * (source.strip() not in top)
        else:
            body.append(source)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(body).strip())


def _function(signature: str, body: str) -> str:
    return f"def {signature}:\n{textwrap.indent(body, '    ')}"


def _docstring(finding: Finding, headline: str) -> str:
    reference = finding.detail.get("reference", "the reference")
    expectation = _EXPECTATIONS.get(finding.failure.name, "The result is the same as in {}.").format(
        reference
    )
    if finding.detail.get("wrong") in ("reference", "both"):
        expectation = f"The result is the true one, by {finding.detail['referee']}."
    fields = {
        "Feature": finding.subject,
        "Description": f"Guards against this bug: {headline}.",
        "Expectation": expectation,
    }
    texts = (
        one_line(f"{name}: {text}", 1000).replace("\\", "\\\\").replace('"', "'")
        for name, text in fields.items()
    )
    return "\n".join(
        ['"""', *(textwrap.fill(text, WIDTH - 4, subsequent_indent="    ") for text in texts), '"""']
    )
