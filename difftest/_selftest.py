"""`difftest doctor --selftest`: whether difftest can be trusted on this machine, by faults that it plants itself."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from difftest._data.arrays import Array, array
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
_CONVOLUTION = (
    "np.einsum('nchwij,ocij->nohw', np.lib.stride_tricks.sliding_window_view(input, (3, 3), (2, 3)), weight)"
)
_SWITCHED_OFF: dict[str, Any] = dict.fromkeys(("install", "self_check", "depth", "known", "triage"), False)


class _SelfCheck(NamedTuple):
    backend: str
    device: str
    name: str
    failure: str  # empty if it went as it should
    lack: str = ""  # why the backend could not run it, which is neither a pass nor a failure


def passes(options: Options, started: Mapping[str, BackendInfo]) -> bool:
    """Whether every check passes. It prints how each went."""
    print("\nSelf-test", flush=True)
    checks = list(_self_checks(options, started))
    if not checks:
        raise IncompleteError("no framework has started, so there is nothing to test")
    for check in checks:
        passed = f"not run, {check.lack}" if check.lack else "ok"
        outcome = f"FAILED, {check.failure}" if check.failure else passed
        print(blanked(f"  {check.backend} on {check.device}, {check.name}: {outcome}"))
    failed, total = sum(bool(check.failure) for check in checks), sum(not check.lack for check in checks)
    not_run = f" {len(checks) - total} could not run." if total < len(checks) else ""
    summary = (
        f"{failed} of {total} failed: do not trust verdicts there." if failed else f"All {total} passed."
    )
    print(summary + not_run)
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
            for op in ("product", "convolution"):
                yield _precision(name, device, op, results.get((name, device, f"{op}-float32")))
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
    rng = np.random.default_rng(0)
    # Libraries keep their reduced-precision kernels for sizes that are large, and multiples of 8 or 16.
    matrices = sample(_inexact(rng, 64, 64), _inexact(rng, 64, 64), id="float32")
    images = sample(_inexact(rng, 2, 32, 10, 10), _inexact(rng, 32, 32, 3, 3), id="float32")
    formula: dict[str, Any] = {reference: _CONVOLUTION}
    return [
        case("product", matrices, "a, b", "a @ b", "a @ b"),
        Case("nn.functional.conv2d:convolution", images, params="input, weight", **formula),
        case("placed", sample(x, y, id="sum"), "a, b", "a @ b + b", "a @ b + b"),
        case("crashing", crashing, "a, crash", _CRASH, "a if crash else a + a"),
        case("planted", sample(x, y, id="sum"), "a, b", "a + b * 1.25", "a + b"),
    ]


def _inexact(rng: np.random.Generator, *shape: int) -> Array:
    """Numbers that all shrink when they are rounded or cut to 10 or 11 bits of mantissa, as TF32 and HF32 do.

    They are positive, so the errors of a sum's terms add up, to hundreds of times what float32 itself loses.
    """
    return array(rng.integers(1024, 2048, shape) / 1024 + 0.875 * 2**-12, "float32")


def _precision(backend: str, device: str, op: str, result: Result | None) -> _SelfCheck:
    name = f"precision of a {op}"
    if result and result.verdict == "unsupported":
        return _SelfCheck(
            backend, device, name, "", first_sentences(result.message, 200) or "it is unsupported"
        )
    hint = "; is TF32 or HF32 on?" if result and result.kind in ("precision", "value") else ""
    return _SelfCheck(backend, device, name, _failure(result, "agree") + hint)


def _failure(result: Result | None, verdict: str, kind: str | None = None) -> str:
    if result is None:
        return "it gave no result"
    if (result.verdict, result.kind) == (verdict, kind) and not result.rejected:
        return ""
    found = "rejected" if result.rejected else result.verdict
    return f"expected {verdict}, found {found}: {first_sentences(result.message, 200)}".rstrip(": ")
