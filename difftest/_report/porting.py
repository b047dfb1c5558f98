"""Will my model port? The results of a traced call file, weighted by how often the model made each call."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from difftest._data.errors import UsageError
from difftest._data.results import Result
from difftest._data.sentences import first_sentences
from difftest._report.text import blanked
from difftest._store.run_reader import StoredRun, read_manifest

MAX_OPS = 20
MAX_SITES = 3
# A call's standing is that of its gravest result, and the gravest come first.
_STANDINGS = ("differ", "missing", "not compared", "agree")


@dataclass(frozen=True)
class Tally:
    """What a tracer says of a script, in the file that `tally_path` names."""

    complete: bool  # false if the script was killed, so that the counts are too low
    failure: str
    kept: int
    recorded: int
    unrecorded: list[dict[str, Any]]  # each with op, reason, source and count

    @classmethod
    def read(cls, path: Path) -> Tally:
        fields = read_manifest(path, "trace", 1)
        try:
            tally = cls(**{name: fields[name] for name in cls.__dataclass_fields__})
            tally.lines()
        except (KeyError, TypeError):
            raise UsageError(f"{path}: the file is damaged") from None
        return tally

    def lines(self) -> list[str]:
        total = self.recorded + sum(entry["count"] for entry in self.unrecorded)
        lines = [f"Recorded {self.recorded} of {total} tensor calls ({_share(self.recorded, total)})."]
        if not self.complete:
            lines = ["The script was killed, so each kept call is counted once."]
        counts: Counter[tuple[str, str]] = Counter()
        sources: dict[tuple[str, str], str] = {}
        for entry in self.unrecorded:
            counts[entry["op"], entry["reason"]] += entry["count"]
            sources.setdefault((entry["op"], entry["reason"]), entry["source"])
        for (op, reason), count in counts.most_common():
            lines.append(f"  not recorded: {op} ({_calls(count)}, {sources[op, reason]}): {reason}")
        return [blanked(line).replace("\n", " ") for line in lines]


def tally_path(calls: Path) -> Path:
    return calls.with_suffix(".trace.json")


def summary(run: StoredRun) -> list[str]:
    """Plain lines; none unless the run had a traced call file."""
    gravest: dict[str, dict[tuple[str, str, str], Result]] = defaultdict(dict)
    for result in run.results():
        if _is_traced(result.meta):
            calls, key = gravest[result.backend], (result.op, result.sample, result.meta["source"])
            calls[key] = min(calls.get(key, result), result, key=_gravity)
    if not gravest:
        return []
    lines = ["Will the model port?"]
    for name in run.info.options.selection:
        # The tally is optional: the call file may have been copied here without it.
        if str(name).endswith(".jsonl") and tally_path(Path(name)).is_file():
            try:
                lines += Tally.read(tally_path(Path(name))).lines()
            except UsageError as error:
                lines.append(str(error))
    for backend in sorted(gravest):
        results = list(gravest[backend].values())
        # The reference has results of its own only in its other modes, or where it crashed.
        if backend != run.info.options.reference or any(result.failing for result in results):
            lines += ["", *_backend_lines(backend, results)]
    return [blanked(line).replace("\n", " ") for line in lines]


def _is_traced(meta: Any) -> bool:
    counted = isinstance(meta, dict) and type(meta.get("count")) is int and meta["count"] > 0
    return counted and isinstance(meta.get("source"), str)


def _standing(result: Result) -> str:
    if result.failing:
        return "differ"
    if result.verdict == "unsupported":
        return "missing"
    # The model's own call did not raise, so a call that both sides reject was not replayed as it ran.
    return "agree" if result.compared else "not compared"


def _gravity(result: Result) -> tuple[int, bool]:
    return _STANDINGS.index(_standing(result)), (result.check, result.mode) != ("output", "eager")


def _weight(results: list[Result]) -> int:
    return sum(result.meta["count"] for result in results)


def _backend_lines(backend: str, results: list[Result]) -> list[str]:
    grouped: dict[str, list[Result]] = {standing: [] for standing in _STANDINGS}
    for result in results:
        grouped[_standing(result)].append(result)
    total, agreeing = _weight(results), _weight(grouped.pop("agree"))
    rest = "".join(f", {_weight(group)} {standing}" for standing, group in grouped.items() if group)
    lines = [f"{backend}: {_share(agreeing, total)} of the model's {_calls(total)} agree{rest}"]
    for standing, group in grouped.items():
        by_op: dict[str, list[Result]] = defaultdict(list)
        for result in group:
            by_op[result.op].append(result)
        ranked = sorted(by_op.items(), key=lambda item: (-_weight(item[1]), item[0]))
        for op, alike in ranked[:MAX_OPS]:
            lines.append(f"  {standing}: {op} ({_calls(_weight(alike))}): {_cause(alike)}")
            lines += _site_lines(alike)
        if ranked[MAX_OPS:]:
            lines.append(f"  {standing}: also {', '.join(op for op, _ in ranked[MAX_OPS:])}")
    return lines


def _cause(results: list[Result]) -> str:
    result = min(results, key=_gravity)
    message = next((line.strip() for line in result.message.splitlines() if line.strip("- ")), "")
    message = first_sentences(message, 90)
    what = "both sides rejected the call" if result.rejected else message or result.verdict
    if result.failing:
        # The kind `missing` is of a gradient, and would read as the standing of that name.
        kind = "" if result.kind == "missing" and message else result.kind or result.verdict
        what = ": ".join(filter(None, [kind, message]))
    where = [each for each in (result.check, result.mode) if each not in ("output", "eager")]
    return what + (f" [{', '.join(where)}]" if where else "") + (" (known)" if result.known else "")


def _site_lines(results: list[Result]) -> list[str]:
    sites: dict[str, dict[str, Any]] = {}
    for result in sorted(results, key=lambda each: (-each.meta["count"], each.sample)):
        sites.setdefault(result.meta["source"], result.meta)
    lines = []
    for source, meta in list(sites.items())[:MAX_SITES]:
        module = f" in {meta['module']}" if meta.get("module") else ""
        lines.append(f"      {source}{module}: {meta.get('code', '')}".removesuffix(": "))
    return lines + ([f"      and {len(sites) - MAX_SITES} more"] if len(sites) > MAX_SITES else [])


def _calls(count: int) -> str:
    return f"{count} call{'' if count == 1 else 's'}"


def _share(part: int, whole: int) -> str:
    # The share is rounded down, so that 100% means every call.
    return f"{1000 * part // max(whole, 1) / 10:g}%"
