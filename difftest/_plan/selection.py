"""The plan: the selected cases and call files, as units of calls. It is streamed, never held whole."""

import hashlib
import itertools
import os
import traceback
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from difftest._data.callfile import read_calls
from difftest._data.calls import Call, is_traced
from difftest._data.case import Case, Context, with_defaults
from difftest._data.errors import UsageError
from difftest._data.tasks import PlannedCall, Unit
from difftest._plan.catalogue import Catalogue, load_case_file
from difftest._plan.depth import deep_samples
from difftest._plan.frameworks import Frameworks
from difftest._plan.plan import CASE_UNIT, Partition, Plan, chunks
from difftest._plan.subsets import planned_calls
from difftest._plan.trials import Trials

FILE_UNIT = 50

# A check may need samples of its own. Given a case and its samples, this makes them.
Derive = Callable[[Case, Sequence[Call], Context], Iterable[Call]]


@dataclass(frozen=True)
class Sampling:
    """Which of the selected calls a run makes."""

    seed: int = 0
    thorough: bool = False
    dtypes: tuple[str, ...] = ()  # all of them, if it is empty
    shard: tuple[int, int] = (0, 1)  # its index and the number of shards
    derived: tuple[Derive, ...] = ()
    depth: bool = True  # whether cases get their deep samples
    further: bool = True  # whether any call goes to the checks of further derivatives

    def takes(self, call: Call) -> bool:
        return not self.dtypes or (call.dtype or "float32") in self.dtypes


def is_file_name(text: str) -> bool:
    return text.lower().endswith((".py", ".jsonl", ".json", ".ndjson")) or os.sep in text


class Selection(Plan):
    """The plan of the cases and call files that the user names.

    It reads every file once on creation, so that bad input is refused before a framework starts.
    `named` holds ops, globs, files and cases. The cases in `case_files` are loaded, but not selected.
    With `quick`, a case of the catalogue runs as in the quick tier even though it is named.
    """

    def __init__(
        self,
        named: Sequence[str | Case],
        sampling: Sampling,
        case_files: Iterable[str],
        everything: bool,
        quick: bool = False,
    ) -> None:
        self.sampling = sampling
        self._tried: dict[str, dict[bytes, Any]] = {}
        names = [item for item in dict.fromkeys(named) if isinstance(item, str)]
        paths = [Path(name) for name in names if is_file_name(name)]
        self.files = [path for path in paths if path.suffix.lower() != ".py"]
        chosen = [item for item in named if isinstance(item, Case)]
        chosen += [case for path in paths if path not in self.files for case in load_case_file(path)]
        unselected = [case for path in case_files for case in load_case_file(Path(path))]
        self.catalogue = Catalogue([*unselected, *chosen])
        chosen += [case for name in names if not is_file_name(name) for case in self.catalogue.select(name)]
        # The cases that run only as part of the quick tier.
        self._quick = {case.name for case in chosen if case.family and quick}
        if not everything and not (chosen or paths):
            self._quick = set(self.catalogue.cases)
        if everything or not (chosen or paths):
            chosen += [case for case in self.catalogue.cases.values() if everything or case.quick]
        self.cases = list({case.name: case for case in chosen}.values())
        self.thinned = bool(self.cases) and not sampling.thorough
        self.size = len(self.cases)
        digest = hashlib.sha256(repr([case.name for case in self.cases]).encode())
        contents = hashlib.sha256()
        for path in self.files:
            count = 0
            for call in read_calls(path, self.catalogue.resolve):
                count += 1
                contents.update(call.content.encode())
            if not count:
                raise UsageError(f"{path}: the file has no calls")
            self.size += -(-count // FILE_UNIT)
        for path in paths:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        self.digest = digest.hexdigest()[:16]
        # Unlike `digest`, this covers the tensors that are stored beside the call files.
        self.file_contents = contents.hexdigest()[:16]

    def own_samples(self) -> Iterator[str]:
        """The content of each sample of the user's cases, which may come from any file that their code reads."""
        seed, thorough = self.sampling.seed, self.sampling.thorough
        for case in self.cases:
            if not case.family:
                context = Context(case.name, case.op, seed, thorough, lambda *_: [])
                yield from (call.content for call in _samples(case, context, (), None)[0])

    def partitions(self, only: Container[str] | None = None) -> Iterator[Partition]:
        shard, shards = self.sampling.shard
        for number, case in enumerate(self.cases):
            if (only is None or case.name in only) and (not self._shards_by_case or number % shards == shard):
                yield Partition(case.name, number)
        for number, path in enumerate(self.files):
            group = f"{number}/{path.name}"
            if only is None or group in only:
                calls = itertools.islice(read_calls(path, self.catalogue.resolve), shard, None, shards)
                # The calls themselves are handed over, since a job on another machine may not have the file.
                for unit in chunks(
                    group, map(self._from_file, filter(self.sampling.takes, calls)), FILE_UNIT
                ):
                    yield Partition(group, [planned.call for planned in unit.calls], unit.id)

    def units_of(self, partition: Partition, frameworks: Frameworks) -> Iterator[Unit]:
        if partition.unit:
            yield Unit(partition.unit, tuple(map(self._from_file, partition.content)))
            return
        (shard, shards), number = self.sampling.shard, partition.content
        samples = self.calls_of(self.cases[number], frameworks, self.sampling.seed)
        own = samples if self._shards_by_case else samples[(shard + number) % shards :: shards]
        yield from chunks(partition.group, own, CASE_UNIT)

    @property
    def _shards_by_case(self) -> bool:
        """That keeps a case's batches and findings together, but with few cases it would leave shards empty."""
        return len(self.cases) >= 4 * self.sampling.shard[1]

    def _from_file(self, call: Call) -> PlannedCall:
        # A traced script takes no further derivatives, so those say nothing about whether it can be ported.
        further = self.sampling.further and not is_traced(call.meta)
        return PlannedCall(self.catalogue.case_of(call), call, from_file=True, further=further)

    def calls_of(self, case: Case, frameworks: Frameworks, seed: int) -> list[PlannedCall]:
        thorough, depth, further = self.sampling.thorough, self.sampling.depth, self.sampling.further
        is_full = depth and (thorough or case.name not in self._quick)
        context = Context(case.name, case.op, seed, thorough, frameworks.borrow, is_full)
        trials = self.trials(case, frameworks) if depth else None
        made = _samples(case, context, self.sampling.derived, trials)
        own, deep = (list(filter(self.sampling.takes, calls)) for calls in made)
        return planned_calls(case, own, deep, is_full=is_full, thorough=thorough, takes_further=further)

    def trials(self, case: Case, frameworks: Frameworks) -> Trials:
        return Trials(case, frameworks, self._tried.setdefault(case.name, {}))


def as_sample(case: Case, call: Call, id: str) -> Call:
    """The call with its final id, and with the op and the case by which a call file finds its spellings."""
    return replace(call, id=id, op=case.op, case=case.name if case.name != case.op else "")


def _samples(
    case: Case, context: Context, derived: Iterable[Derive], trials: Trials | None
) -> tuple[list[Call], list[Call]]:
    """The case's own samples, and with `trials` its deep ones."""
    try:
        calls = [call for family in case.samples for call in family(context)]
        deep = list(deep_samples(case, calls, context, trials)) if trials else []
    except (ArithmeticError, AttributeError, LookupError, NameError, TypeError, ValueError) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {error} (at {frame.filename}:{frame.lineno})"
        raise UsageError(f"{case.origin}: the samples of {case.name} could not be made: {cause}") from None
    ordinary = [call for call in calls if call.is_plain and not call.edge]
    calls += [
        replace(explicit, id=f"{call.id}-spelled-out")
        for call in ordinary
        if (explicit := with_defaults(case, call))
    ]
    calls += [call for derive in derived for call in derive(case, calls, context)]
    # The case's own samples show a default that differs. In a deep sample it would only hide other differences.
    deep = [with_defaults(case, call) or call for call in deep]
    variant = case.name.partition(":")[2]
    seen: Counter[str] = Counter()
    named = []
    for call in (*calls, *deep):
        name = "-".join(filter(None, (variant, call.id, call.dtype)))
        seen[name] += 1
        unique = name if seen[name] == 1 else f"{name}-{seen[name]}"
        named.append(as_sample(case, call, unique))
    return named[: len(calls)], named[len(calls) :]
