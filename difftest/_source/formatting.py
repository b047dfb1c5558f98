"""Source as a person would lay it out: one statement a line, sorted imports, and at most 100 columns."""

from __future__ import annotations

import re
import subprocess
import textwrap

from difftest._source.rewriting import with_standard_imports_first, without_unused

WIDTH = 100
# One import a line, each once and sorted, and `def` for a lambda that has a name.
_FIXES = ("check", "--select=E401,F811,I001,E731", "--fix-only", "--unsafe-fixes")
_NUMBER = r"(?:[-+ .\dej]+|-?np\.(?:nan|inf)|True|False)"
_LINES_OF_NUMBERS = re.compile(rf"(?m)^( +){_NUMBER},\n(?:\1{_NUMBER},\n)+")
_REMARK = re.compile(r"(?m)^( *)#: (.*)\n(.*)")


def remark(text: str) -> str:
    """A comment on the statement that follows. It ends up on that statement's line, if it fits there."""
    return f"#: {_printable(text)}"


def comment(text: str, indent: str = "") -> str:
    # Python would take "coding:" in a file's first two lines for the name of its encoding.
    words, start = re.sub("coding(?=[:=])", "coding ", _printable(text)), f"{indent}# "
    return textwrap.fill(words, WIDTH, initial_indent=start, subsequent_indent=start, break_on_hyphens=False)


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def formatted(source: str, prune: bool = True) -> str:
    """With `prune`, it loses the imports and functions that it does not use."""
    source = _ruff(source, "format")
    source = with_standard_imports_first(without_unused(source) if prune else source)
    source = _ruff(_ruff(source, *_FIXES), "format")
    return _REMARK.sub(_placed, _LINES_OF_NUMBERS.sub(_filled, source))


def _ruff(source: str, *arguments: str) -> str:
    from ruff.__main__ import find_ruff_bin  # Workers load this module, and lack ruff.

    settings = ["--isolated", "--no-cache", "--quiet", f"--line-length={WIDTH}", "--target-version=py39"]
    # Without this, a folder of the user's that is named like a framework would change the order of imports.
    settings += ["--config", "src=[]"]
    command = [find_ruff_bin(), *arguments, *settings, "-"]
    return subprocess.run(command, input=source, capture_output=True, encoding="utf-8", check=True).stdout


def _filled(numbers: re.Match[str]) -> str:
    """Ruff gives each element of a long list a line of its own."""
    lines = [numbers[1]]
    for item in map(str.strip, numbers[0].splitlines()):
        lines += [numbers[1]] * (len(lines[-1]) + len(item) > WIDTH)
        lines[-1] += f"{item} "
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _placed(match: re.Match[str]) -> str:
    indent, text, statement = match.groups()
    if len(f"{statement}  # {text}") <= WIDTH and not statement.endswith(("(", "[")) and "#" not in statement:
        return f"{statement}  # {text}"
    return f"{comment(text[0].upper() + text[1:] + '.', indent)}\n{statement}"
