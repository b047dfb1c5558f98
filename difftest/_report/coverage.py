"""Says which backends a run compared nothing on, and why, and how many programs it got to compile."""

from collections.abc import Iterable

from difftest._checks.comparer import checks_for
from difftest._data.manifests import RunInfo
from difftest._data.results import Result
from difftest._report.tally import Tally
from difftest._workers.backends import adapter_class


def note_uncompared(info: RunInfo, tally: Tally, ops: set[str] | None) -> None:
    """Fills in `info.uncompared`. The run is incomplete if it would pass with only the reference compared.

    `ops` are those of the calls that were planned, where that is known.
    """
    others = [name for name in info.backends if name != info.options.reference]
    tested_backends = others or list(info.backends)
    idle = [name for name in tested_backends if tally.compared_nothing(name)]
    info.uncompared = [f"{name} compared nothing: {_why_uncompared(name, info, tally, ops)}" for name in idle]
    if idle == tested_backends and not tally.new and not info.unmet:
        info.problems += info.uncompared


def _why_uncompared(name: str, info: RunInfo, tally: Tally, ops: set[str] | None) -> str:
    options, backend = info.options, info.backends[name]
    causes = [(count, *rest) for (own, *rest), count in tally.uncompared.items() if own == name]
    if causes:
        _, verdict, message = max(causes)
        return f"its results are {verdict}, most often with: {message}"
    if tally.by_backend[name]:
        return "its results are errors"
    if options.reference not in info.backends:
        return "the reference did not start"
    adapter = adapter_class(backend.kind)()
    if name == options.reference and (not options.self_check or set(backend.modes) <= {"eager"}):
        return "it is the reference, so list another backend or mode to compare with it"
    if not backend.modes:
        instead = " in the recording" if backend.recorded else f", only {', '.join(adapter.modes)}"
        return f"it has no mode {' or '.join(options.modes)}{instead}"
    if not any(options.wants("devices", device) for device in backend.devices):
        return f"it has no device {' or '.join(options.devices)}"
    if not any(checks_for(adapter, mode, options.checks) for mode in backend.modes):
        return f"it has no check {' or '.join(options.checks)} in the mode {' or '.join(backend.modes)}"
    if ops is not None and not ops:
        given = {"--dtypes": ",".join(options.dtypes), "--shard": options.shard}
        flags = " and ".join(f"{flag} {value}" for flag, value in given.items() if value)
        return f"no call of the selection is left by {flags}" if flags else "the selection has no calls"
    if ops and not any(map(adapter.plans, ops)):
        return f"{min(ops)} and the like belong to another backend"
    checks = f"the check {' or '.join(options.checks)}" if options.checks else "a check"
    needs = "gradients need a floating input, and `vmap`, `dynamic`, `again` and `overlap` their own samples"
    return f"no selected call is one that {checks} takes; {needs}"


def programs_tried(results: Iterable[Result]) -> str:
    """A note of how many programs ran, and of how many each compiled target both made a graph and compared the values."""
    tried: set[str] = set()
    compiled: dict[str, set[str]] = {}
    for result in results:
        if result.check == "output":
            tried.add(result.sample)
            is_compiled = (
                result.compared and result.kind != "raises" and (result.capture or {"graphs": 1})["graphs"]
            )
            if result.mode != "eager":
                compiled.setdefault(result.target, set()).update([result.sample] * bool(is_compiled))
    counts = ", ".join(f"{len(samples):,} on {target}" for target, samples in sorted(compiled.items()))
    return f"programs tried: {len(tried):,}" + f"; compiled: {counts}" * bool(counts)


def programs_set_aside(results: Iterable[Result]) -> list[str]:
    """A note of the ops that made programs fail and are wrong alone, if there are any."""
    ops = sorted({op for result in results if (op := result.detail.get("wrong_step"))})
    note = f"failing programs were set aside where an op is wrong alone; see `difftest run {' '.join(ops)}`"
    return [note] * bool(ops)
