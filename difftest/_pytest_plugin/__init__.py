"""The pytest plugin. Every pytest run loads it, so the pipeline is imported only once a case file is met."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from difftest._checks import check_names
from difftest._workers.shell import UPSTREAM_MARKS

_VALUED = {
    "backends": "Backends to compare, separated by commas.",
    "devices": "Of cpu, gpu, ascend.",
    "modes": "Of eager, graph, lax, pijit.",
    "checks": f"Of {', '.join(check_names())}.",
    "dtypes": "Such as float32,int64.",
    "reference": "The backend that the others are compared with.",
    "seed": "Seeds the samples and cotangents.",
    "timeout": "Seconds for one call.",
    "known": "A file of more known differences.",
    "baseline": "An earlier run's folder. Fail only on what it did not have, or compared and this run does not.",
    "python": "A backend's interpreter, as BACKEND=PATH.",
}
_SWITCHES = {
    "all": "Every op in the catalogue, not only the quick tier.",
    "thorough": "Every sample in the compiled modes too.",
    "no-known": "Fail on known differences too.",
    "no-install": "Never build an environment.",
    "framework-threads": "Keep the frameworks' own threading.",
}
_CASE_FOLDERS = ("cases", "difftest_cases")
RULES_PROPERTY = "difftest_rules"


def _add_options(parser: pytest.Parser, prefix: str) -> None:
    group = parser.getgroup("difftest")
    options = (option for each in (parser._anonymous, *parser._groups) for option in each.options)
    taken = {name for option in options for name in option.names()}
    for name, help in {**_VALUED, **_SWITCHES}.items():
        if f"--{prefix}{name}" not in taken:
            action = "append" if name in _VALUED else "store_true"
            dest = f"difftest_{name.replace('-', '_')}"
            group.addoption(f"--{prefix}{name}", dest=dest, action=action, help=help)


def pytest_addoption(parser: pytest.Parser) -> None:
    _add_options(parser, "difftest-")


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(parser: pytest.Parser) -> Generator[None, Any, Any]:
    """The short names come last, and only where free: a project's own --seed must keep working."""
    loaded = yield
    _add_options(parser, "")
    return loaded


def pytest_configure(config: pytest.Config) -> None:
    for name, meaning in UPSTREAM_MARKS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Case and call files are collected when they are named, lie in a folder `cases`, or end in _cases."""
    if file_path.suffix not in (".py", ".jsonl") or file_path.name.startswith(("_", "test_", "conftest.")):
        return None
    named = parent.session.isinitpath(file_path)
    if not (named or file_path.parent.name in _CASE_FOLDERS or file_path.stem.endswith("_cases")):
        return None
    marker = b'"op"' if file_path.suffix == ".jsonl" else b"difftest"
    with file_path.open("rb") as file:
        if marker not in file.read(2**20) or file_path.stem.endswith("_test"):
            return None
    from difftest._pytest_plugin.items import CaseFile

    return CaseFile.from_parent(parent, path=file_path)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """Under xdist each process sees only part of a rule's scope, so staleness is decided here."""
    tested: dict[str, str] = {}
    used: set[str] = set()
    warnings: set[str] = set()
    for reports in terminalreporter.stats.values():
        for report in reports:
            for name, value in getattr(report, "user_properties", ()):
                if name == RULES_PROPERTY:
                    tested.update(value["tested"])
                    used.update(value["used"])
                    warnings.update(value["warnings"])
    for warning in sorted(warnings):
        terminalreporter.write_line(f"difftest: warning: {warning}", yellow=True)
    for origin in sorted(tested.keys() - used):
        line = f"difftest: stale rule, whose scope ran and no longer differs: {origin}: {tested[origin]}"
        terminalreporter.write_line(line, yellow=True)
