"""The findings that `--failed` starts from. They stay pending until a rerun has compared them all again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from difftest._data.findings import Finding
from difftest._data.manifests import PendingFinding, RunInfo
from difftest._data.options import Options, Trait
from difftest._data.outcomes import Target
from difftest._data.results import Result, why_uncompared
from difftest._store.run_reader import StoredRun


@dataclass(frozen=True)
class Rerun:
    calls: str  # the text of the findings' call file
    options: Options  # under which the findings showed
    findings: list[PendingFinding]


def pending_findings(run: StoredRun) -> list[PendingFinding]:
    """The findings that the run was itself given and has not settled, and then its new ones."""
    new = (_pending(finding) for finding in run.findings() if not finding.known)
    return list(dict.fromkeys([*run.info.pending_findings, *new]))


def _pending(finding: Finding) -> PendingFinding:
    # That both sides now reject the call settles only a finding about accepting it, its message, a crash or a hang.
    may_be_rejected = finding.kind in ("accepts", "message", None)
    call, checks = finding.found_as or finding.sample, (finding.check, finding.failed_check)
    return PendingFinding(finding.op, call, *finding.place, *checks, finding.dtype, may_be_rejected)


def covers(later: Options, earlier: Options) -> bool:
    """Whether the later options compare, of the same calls, all that the earlier ones did."""
    if later.shard or later.self_check < earlier.self_check or later.inductor < earlier.inductor:
        return False
    # An empty list means all.
    lists = ((now, getattr(earlier, name)) for name, now in later.having(Trait.FILTER).items())
    return all(not now or (before and {*before} <= {*now}) for now, before in lists)


def not_compared_again(info: RunInfo, results: Iterable[Result]) -> Iterator[str]:
    """A line for each pending finding that the rerun's options select, and that it did not compare."""
    by_op: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        by_op[result.op].append(result)
    for finding in info.pending_findings:
        own = _results_for(finding, by_op[finding.op], info.reference)
        if any(_settles(result, finding) for result in own) or not (
            own or _is_selected(finding, info.options)
        ):
            continue
        place = f"{finding.op} ({finding.call}) on {_target(finding)}, {finding.failed_check}"
        yield f"the finding in {place}, is now {why_uncompared(own[0] if own else None)}"


def _results_for(finding: PendingFinding, results: Sequence[Result], reference: str) -> list[Result]:
    # Calls that share an id have a suffix in found.jsonl, and an older run does not say which is the finding's.
    of_call = [result for result in results if result.sample == finding.call] or [
        result for result in results if result.sample.startswith(f"{finding.call}/")
    ]
    # The reference has results of its own only while it fails, so for its findings any target's result counts.
    checks, target = (finding.check, finding.failed_check), _target(finding)
    return [result for result in of_call if result.check in checks and target in (result.part, reference)]


def _settles(result: Result, finding: PendingFinding) -> bool:
    return result.compared or result.failing or (result.rejected and finding.may_be_rejected)


def _is_selected(finding: PendingFinding, options: Options) -> bool:
    own = {"backends": finding.backend, "devices": finding.device, "modes": finding.mode}
    own |= {"checks": finding.check, "dtypes": finding.dtype or "float32"}
    is_tested = finding.backend != options.reference or options.self_check
    return is_tested and not options.shard and all(map(options.wants, own, own.values()))


def _target(finding: PendingFinding) -> str:
    return str(Target(finding.backend, finding.device, finding.mode))
