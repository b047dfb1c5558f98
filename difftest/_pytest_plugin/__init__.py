"""The pytest plugin. Every pytest run loads it, and a project that does not use difftest must see no change.

So the pipeline, and with it NumPy, is imported only once a case file is met.
"""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from difftest._pytest_plugin import recognition
from difftest._workers.shell import UPSTREAM_MARKS

_VALUED = {
    "backends": "Backends to compare, separated by commas.",
    "devices": "Of cpu, gpu, ascend.",
    "modes": "Of eager, graph, lax, pijit.",
    "checks": "Such as output,grad.",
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


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("difftest")
    for name, help in {**_VALUED, **_SWITCHES}.items():
        action = "append" if name in _VALUED else "store_true"
        help += f" In a project that uses difftest, also --{name}."
        group.addoption(f"--difftest-{name}", action=action, help=help)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, Any, Any]:
    """Rewrites --NAME as --difftest-NAME. Short names are not registered, since a later conftest.py may add the same."""
    loaded = yield
    options = (option for group in (parser._anonymous, *parser._groups) for option in group.options)
    taken = {name for option in options for name in option.names()}
    free = {f"--{name}" for name in (*_VALUED, *_SWITCHES)} - taken
    end = args.index("--") if "--" in args else len(args)
    short = [place for place in range(end) if args[place].partition("=")[0] in free]
    if short and recognition.project_uses_difftest(early_config.rootpath, args):
        for place in short:
            args[place] = f"--difftest-{args[place][2:]}"
    return loaded


def pytest_configure(config: pytest.Config) -> None:
    for name, meaning in UPSTREAM_MARKS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> Generator[None, Any, Any]:
    """Case and call files are collected when they are named, lie in a folder `cases`, or end in _cases."""
    others = yield
    named = parent.session.isinitpath(file_path)
    if not recognition.may_hold_cases(file_path) or not (named or recognition.lies_with_cases(file_path)):
        return others
    if not (recognition.is_ours(file_path) or (named and not others and recognition.may_be_calls(file_path))):
        return others
    from difftest._pytest_plugin.items import CaseFile

    module = next((other for other in others if isinstance(other, pytest.Module)), None)
    return [CaseFile.from_parent(parent, path=file_path, module=module), *others]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Moves a test's rules to an attribute of its report. Jenkins' schema allows a test in JUnit XML no properties."""
    report = yield
    for name, value in item.user_properties[:]:
        if name == recognition.RULES_PROPERTY:
            item.user_properties.remove((name, value))
            report.user_properties.remove((name, value))
            setattr(report, name, value)
    return report


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """Prints the warnings of rules, and the stale ones. Under xdist no other process sees all of a rule's scope."""
    tested: dict[str, str] = {}
    used: set[str] = set()
    warnings: set[str] = set()
    for reports in terminalreporter.stats.values():
        for report in reports:
            if rules := getattr(report, recognition.RULES_PROPERTY, None):
                tested.update(rules["tested"])
                used.update(rules["used"])
                warnings.update(rules["warnings"])
    for warning in sorted(warnings):
        terminalreporter.write_line(f"difftest: warning: {warning}", yellow=True)
    for origin in sorted(tested.keys() - used):
        line = f"difftest: stale rule, whose scope ran and no longer differs: {origin}: {tested[origin]}"
        terminalreporter.write_line(line, yellow=True)
