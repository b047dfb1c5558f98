"""`difftest doctor --selftest`: whether difftest can be trusted on this machine, by faults that it plants itself."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from difftest._data.arrays import array
from difftest._data.case import Case
from difftest._data.errors import IncompleteError
from difftest._data.options import Options
from difftest._data.outcomes import BackendInfo
from difftest._data.results import Result
from difftest._data.sentences import first_sentences
from difftest._report.progress import Progress
from difftest._report.text import blanked
from difftest._run.pipeline import execute
from difftest._workers.backends import with_role
from difftest.families import sample

# This spelling kills the worker, as a faulty kernel would. The case's second call shows that the run recovers.
_CRASH = "__import__('os').abort() if crash else a + a"
_SWITCHED_OFF: dict[str, Any] = dict.fromkeys(("install", "self_check", "depth", "known", "triage"), False)


class _SelfCheck(NamedTuple):
    backend: str
    device: str
    name: str
    failure: str  # empty if it went as it should


def passes(options: Options, started: Mapping[str, BackendInfo]) -> bool:
    """Whether every check passes. It prints how each went."""
    print("\nSelf-test", flush=True)
    checks = list(_self_checks(options, started))
    if not checks:
        raise IncompleteError("no framework has started, so there is nothing to test")
    for check in checks:
        outcome = f"FAILED, {check.failure}" if check.failure else "ok"
        print(blanked(f"  {check.backend} on {check.device}, {check.name}: {outcome}"))
    failed, total = sum(bool(check.failure) for check in checks), len(checks)
    print(f"{failed} of {total} failed: do not trust verdicts there." if failed else f"All {total} passed.")
    return not failed


def _self_checks(options: Options, started: Mapping[str, BackendInfo]) -> Iterator[_SelfCheck]:
    """Compares each backend with NumPy, on each of its devices."""
    reference = with_role("referee") or options.reference
    tested = [name for name, backend in started.items() if backend.kind != reference]
    cases = _cases({started[name].kind for name in tested}, reference)
    chosen = Options(backends=(*tested, reference), reference=reference, modes=("eager",), checks=("output",))
    chosen = replace(chosen, python=options.python, adapters=options.adapters, jobs=options.jobs)
    with tempfile.TemporaryDirectory(prefix="difftest-") as scratch:
        chosen = replace(chosen, **_SWITCHED_OFF, out=scratch)
        ending = execute(chosen, Progress(), cases=cases)
        results = {
            (result.backend, result.device, result.sample.rpartition("-")[0]): result
            for result in ending.run.results()
        }
    if ending.run.info.state != "finished":
        raise KeyboardInterrupt
    for name in tested:
        for device in started[name].devices:
            placed, crashed, after, planted = (
                results.get((name, device, id))
                for id in ("placed-sum", "crashing-first", "crashing-next", "planted-sum")
            )
            yield _SelfCheck(name, device, "placement", _failure(placed, "agree"))
            yield _SelfCheck(
                name, device, "crash recovery", _failure(crashed, "crash") or _failure(after, "agree")
            )
            yield _SelfCheck(name, device, "planted bug", _failure(planted, "differ", "value"))


def _cases(kinds: set[str], reference: str) -> list[Case]:
    def case(name: str, samples: Any, params: str, spelling: str, right: str) -> Case:
        spellings: dict[str, Any] = {**dict.fromkeys(kinds, spelling), reference: right}
        return Case(f"add:{name}", samples, params=params, **spellings)

    x, y = array([[0.5, -1.25], [2.0, 3.5]]), array([[1.0, 0.25], [-4.0, 0.75]])
    crashing = sample(x, True, id="first") + sample(x, False, id="next")
    return [
        case("placed", sample(x, y, id="sum"), "a, b", "a @ b + b", "a @ b + b"),
        case("crashing", crashing, "a, crash", _CRASH, "a if crash else a + a"),
        case("planted", sample(x, y, id="sum"), "a, b", "a + b * 1.25", "a + b"),
    ]


def _failure(result: Result | None, verdict: str, kind: str | None = None) -> str:
    if result is None:
        return "it gave no result"
    if (result.verdict, result.kind) == (verdict, kind) and not result.rejected:
        return ""
    found = "rejected" if result.rejected else result.verdict
    return f"expected {verdict}, found {found}: {first_sentences(result.message, 200)}".rstrip(": ")
