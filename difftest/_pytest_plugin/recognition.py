"""Tells difftest's files and projects from others'. Every pytest run may come here, so it needs only the standard library."""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

RULES_PROPERTY = "difftest_rules"  # in a test's report, the rules that it tested and used
_CASE_FOLDERS = ("cases", "difftest_cases")
_READ = 2**20  # bytes of a call file that are looked at
_OURS = re.compile(r"difftest(_cases|_backends)?(\.|$)")
_SKIPPED_FOLDERS = ("node_modules", "site-packages", "__pycache__")
# Other tools have lines with an op and its args too. Ours also hold a tensor, or name an op that makes one.
# The text is matched, and not parsed, so that a call file with a syntax error is still collected, and reported.
_CALL = re.compile(rb'"(op|steps)"\s*:')
_TENSOR = re.compile(rb'(?=.*"args")(?=.*"dtype")(?=.*"shape")(?=.*"(data|file)")')
_FACTORY = re.compile(
    rb'(?=.*"args")(?=.*"op"\s*:\s*"\s*(torch\.)?(arange|linspace|logspace|eye|zeros|ones|full|tri[lu]_indices'
    rb'|\w+_window|rand|randn|randint|randperm|fft\.r?fftfreq)\s*")',
    re.IGNORECASE,
)


def may_hold_cases(path: Path) -> bool:
    is_a_test = path.name.startswith(("_", "test_", "conftest.")) or path.stem.endswith("_test")
    return path.suffix in (".py", ".jsonl") and not is_a_test


def lies_with_cases(path: Path) -> bool:
    return path.parent.name in _CASE_FOLDERS or path.stem.endswith("_cases")


def is_ours(path: Path) -> bool:
    if path.suffix == ".py":
        return _imports_difftest(path, set())
    lines = _start_of(path).splitlines()
    return any(_CALL.search(line) and (_TENSOR.match(line) or _FACTORY.match(line)) for line in lines)


def may_be_calls(path: Path) -> bool:
    """Whether the file starts like a call file.

    That is enough for a file that the user has named, and that no other plugin takes.
    """
    return path.suffix == ".jsonl" and bool(_CALL.search(_start_of(path)))


def project_uses_difftest(root: Path, arguments: Iterable[str]) -> bool:
    """Whether it configures difftest, names one of its files, or has one."""
    for folder in (root, *root.parents):
        project = _start_of(folder / "pyproject.toml")
        if (folder / "difftest.toml").is_file() or re.search(rb"(?m)^\s*\[tool\.difftest", project):
            return True
    named = [Path(word.partition("::")[0]) for word in arguments if not word.startswith("-")]
    if any(_OURS.match(path.name) or may_be_calls(path) for path in named):
        return True
    files = (path for top in (*named, root) for path in _files_under(top))
    return any(path.suffix in (".py", ".jsonl") and is_ours(path) for path in files)


def _files_under(top: Path) -> Iterator[Path]:
    yield top
    for folder, inner, names in os.walk(top):
        inner[:] = [name for name in inner if not name.startswith(".") and name not in _SKIPPED_FOLDERS]
        yield from (Path(folder, name) for name in names)


def _imports_difftest(path: Path, seen: set[Path]) -> bool:
    """Whether the file imports difftest, directly or through a module beside it.

    The file is parsed and never run, since it may not be ours.
    """
    seen.add(path)
    source = _start_of(path, -1)
    if b"difftest" not in source:
        return False
    try:
        modules = list(_imported(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):
        # A case file with a syntax error is collected, so that the error is reported.
        return bool(re.search(rb"(?m)^\W*(from|import) +difftest\b", source))
    beside = (path.with_name(f"{name.partition('.')[0]}.py") for name in modules)
    return any(map(_OURS.match, modules)) or any(
        module not in seen and _imports_difftest(module, seen) for module in beside
    )


def _imported(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(str(module), _, 0):
                yield module
            case ast.Call(
                ast.Attribute(_, "importorskip" | "import_module"), [ast.Constant(str(module)), *_]
            ):
                yield from [module] if _OURS.match(module) else ()


def _start_of(path: Path, size: int = _READ) -> bytes:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with path.open("rb") as file:
        return file.read(size)
