"""A test for each case, backend, mode and check."""

from __future__ import annotations

import contextlib
import importlib
import unittest
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from difftest._checks.check import Check
from difftest._checks.comparer import checks_for
from difftest._data.case import Case
from difftest._data.errors import IncompleteError, UsageError
from difftest._data.options import OFF_FLAGS
from difftest._data.outcomes import Mode
from difftest._data.results import Result
from difftest._plan.catalogue import cases_in, load_case_file, packages, shipped_cases
from difftest._plan.frameworks import NoFrameworks
from difftest._plan.plan import Plan
from difftest._pytest_plugin.recognition import RULES_PROPERTY
from difftest._pytest_plugin.session import PluginSession
from difftest._report.facts import facts, title
from difftest._report.required import HOW_TO_ACCEPT, UNMET, Required
from difftest._run.options import resolve
from difftest._run.scope import selection_for

_SESSION = pytest.StashKey[PluginSession]()


def _session_of(config: pytest.Config) -> PluginSession:
    if _SESSION not in config.stash:
        try:
            config.stash[_SESSION] = PluginSession(resolve(_given(config)))
        except (UsageError, ValueError) as error:
            pytest.exit(f"difftest: {error}", returncode=pytest.ExitCode.USAGE_ERROR)
        config.add_cleanup(config.stash[_SESSION].session.close)
    return config.stash[_SESSION]


def _given(config: pytest.Config) -> dict[str, Any]:
    def option(name: str) -> Any:
        return config.getoption(f"difftest_{name}") or None

    as_they_are = ("backends", "devices", "modes", "checks", "dtypes", "python", "all", "thorough")
    given = {name: option(name) for name in as_they_are}
    for name, convert in (("reference", str), ("baseline", str), ("seed", int), ("timeout", float)):
        given[name] = convert(option(name)[-1]) if option(name) else None
    for name in ("known", "install", "tuned"):
        given[name] = False if option(OFF_FLAGS[name].replace("-", "_")) else None
    return {**given, "known_files": option("known")}


def _has_only_tests(module: pytest.Module) -> bool:
    """Whether the file has ordinary tests, and no case."""
    # A file that cannot be imported is loaded as a case file, which reports the error with its line.
    with contextlib.suppress(Exception):
        names = vars(module.obj)
        return not cases_in(names) and any(
            module.istestfunction(value, name)
            or module.istestclass(value, name)
            or (isinstance(value, type) and issubclass(value, unittest.TestCase))
            for name, value in names.items()
        )
    return False


class CaseFile(pytest.File):
    """A case file or a call file. `module` is pytest's own collector, if pytest takes the file for a test file too."""

    def __init__(self, *, module: pytest.Module | None, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._module = module

    def collect(self) -> Iterator[CheckItem]:
        if self._module and _has_only_tests(self._module):
            return
        shared = _session_of(self.config)
        options = replace(shared.options, all=False, selection=())
        try:
            if self.path.suffix == ".jsonl":
                plans = {self.path.stem: selection_for(replace(options, selection=(str(self.path),)))}
            else:
                cases = self._cases(shared.options.all)
                shared.collected += cases
                plans = {
                    case.name: selection_for(options, [case], quick=not shared.options.all) for case in cases
                }
            for subject, plan in plans.items():
                yield from self._checks(shared, subject, plan)
        except UsageError as error:
            raise self.CollectError(shared.posted(str(error))) from None

    def _cases(self, everything: bool) -> list[Case]:
        for package in packages():
            if self.path.parent.resolve() == Path(package.__path__[0]).resolve():
                shipped_cases()  # This marks each case as the catalogue's, and gives it its deep samples.
                cases = cases_in(vars(importlib.import_module(f"{package.__name__}.{self.path.stem}")))
                return [case for case in cases if everything or case.quick]
        return load_case_file(self.path, may_be_empty=not self.session.isinitpath(self.path))

    def _checks(self, shared: PluginSession, subject: str, plan: Plan) -> Iterator[CheckItem]:
        # Collecting starts no framework, so what a database holds is not known yet.
        frameworks = NoFrameworks()
        calls = [planned for unit in plan.units(frameworks) for planned in unit.calls]
        for name, backend in shared.session.manager.backends.items():
            for mode in shared.session.modes_of(backend):
                for check in checks_for(backend.adapter, mode, shared.options.checks):
                    if (frameworks.was_asked_to_lend and check.takes_plain_calls) or any(
                        check.takes(planned, mode) for planned in calls
                    ):
                        label = f"{subject}[{name}-{mode}-{check.name}]"
                        yield CheckItem.from_parent(
                            self, name=label, plan=plan, backend=name, mode=mode, check=check
                        )


class CheckItem(pytest.Item):
    """Fails on a new difference, is an xfail on a known one, and is skipped if nothing was compared."""

    def __init__(self, *, plan: Plan, backend: str, mode: Mode, check: Check, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.plan, self.backend, self.mode, self.check = plan, backend, mode, check

    def runtest(self) -> None:
        shared = _session_of(self.config)
        # Selected checks of the same target run together, so that they share compilations.
        place = (self.plan, self.backend, self.mode)
        items = (item for item in self.session.items if isinstance(item, CheckItem))
        siblings = [item.check for item in items if (item.plan, item.backend, item.mode) == place]
        try:
            results = shared.results(self.plan, self.backend, self.mode, siblings)
        except IncompleteError as error:
            raise pytest.fail.Exception(self._posted(f"difftest: {error}"), pytrace=False) from None
        results, rules = shared.marked([result for result in results if result.check == self.check.name])
        if any(rules.values()):
            self.user_properties.append((RULES_PROPERTY, rules))
        self._conclude(shared, results)

    def _conclude(self, shared: PluginSession, results: list[Result]) -> None:
        if errors := [result for result in results if result.verdict == "error"]:
            cause = f"an error of difftest's or the case's own, on {errors[0].sample}:\n{errors[0].message}"
            pytest.fail(self._posted(cause), pytrace=False)
        if any(result.new for result in results):
            lines = []
            for found in shared.investigated(results):
                lines.append(f"{title(found.finding)}, sample {found.finding.sample}")
                lines += [f"  {name:12} {text}" for name, text in facts(found.finding)]
                lines += ["", found.files.get("repro.py", b"").decode()]
            pytest.fail(self._posted("\n".join(lines)), pytrace=False)
        required = Required()
        for result in results:
            required.add(result)
        if unmet := required.unmet():
            pytest.fail(self._posted("\n".join([f"{UNMET}:", *unmet, HOW_TO_ACCEPT])), pytrace=False)
        if lost := shared.lost(self.backend, self.mode, self.check):
            pytest.fail(
                self._posted("compared in the baseline, and no longer:\n" + "\n".join(lost)), pytrace=False
            )
        if reasons := dict.fromkeys(result.reason for result in results if result.known):
            pytest.xfail(self._posted(" | ".join(reasons)))
        # Calls that both sides reject make a pass only where they are all that the test has.
        if not any(result.compared for result in results) and not (
            results and all(result.rejected for result in results)
        ):
            causes = Counter(
                f"{result.verdict}: {result.message}" for result in results if not result.rejected
            )
            pytest.skip(self._posted(causes.most_common(1)[0][0]) if causes else "nothing to compare")

    def _posted(self, text: str) -> str:
        """The text for pytest's reports, which end up in JUnit XML and the logs of CI."""
        return _session_of(self.config).posted(text, str(self.path.parent))

    def reportinfo(self) -> tuple[Path, int, str]:
        # Under its bare name, pytest would show the dots of `linalg.det` as `::`.
        return self.path, 0, f"case {self.name}"
