"""The plan: the selected cases and call files, as units of calls. It is streamed, never held whole."""

from __future__ import annotations

import hashlib
import itertools
import traceback
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from difftest._data.callfile import read_calls
from difftest._data.calls import Call, Dynamic, Vmap
from difftest._data.case import Case
from difftest._data.errors import UsageError
from difftest._plan.catalogue import Catalogue, load_case_file
from difftest._run.options import Options, is_file_name
from difftest.families import Context

FILE_UNIT = 50
CASE_UNIT = 250
UNIT_ELEMENTS = 2**22
# What compiled modes take of a case's samples, unless the run is thorough.
COMPILED_ORDINARY = 4
COMPILED_EDGES = ("nan", "empty", "0-d", "scalar")
_COMPILED_DTYPES = ("float16", "int64")

Borrow = Callable[[str, str, str], list[Call]]


@dataclass(frozen=True)
class Item:
    case: Case
    call: Call
    from_file: bool = False
    compiled: bool = True  # whether the compiled modes take it
    captured: bool = True  # whether the check `capture` takes it


@dataclass(frozen=True)
class Unit:
    """Calls that run together, and in this order."""

    id: str
    items: tuple[Item, ...]


class Plan(Protocol):
    size: int  # about how many units there are
    digest: str  # changes when the inputs do

    def units(self, borrow: Borrow, only: Container[str] | None = None) -> Iterator[Unit]:
        """The same units each time. `only` holds the groups wanted: a unit's id up to its last #."""
        ...


def group_of(unit_id: str) -> str:
    return unit_id.rpartition("#")[0]


class Selection:
    """Reads every file once on creation, so that bad input is refused before a framework starts."""

    def __init__(self, options: Options, given: Iterable[Case] = ()) -> None:
        self.options = options
        paths = [Path(each) for each in dict.fromkeys(options.selection) if is_file_name(each)]
        case_files = [path for path in paths if path.suffix.lower() == ".py"]
        chosen = [*given, *(case for path in case_files for case in load_case_file(path))]
        unselected = [case for path in options.cases for case in load_case_file(Path(path))]
        self.catalogue = Catalogue([*unselected, *chosen])
        chosen += [
            case
            for each in options.selection
            if not is_file_name(each)
            for case in self.catalogue.select(each)
        ]
        if options.all or not (chosen or paths):
            chosen += [case for case in self.catalogue.cases.values() if options.all or case.quick]
        self.cases = list({case.name: case for case in chosen}.values())
        self.files = [path for path in paths if path not in case_files]
        self.size = len(self.cases)
        digest = hashlib.sha256(repr([case.name for case in self.cases]).encode())
        for path in self.files:
            count = sum(1 for _ in read_calls(path, self.catalogue.resolve))
            if not count:
                raise UsageError(f"{path}: the file has no calls")
            self.size += -(-count // FILE_UNIT)
        for path in paths:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        self.digest = digest.hexdigest()[:16]

    def units(self, borrow: Borrow, only: Container[str] | None = None) -> Iterator[Unit]:
        shard, shards = self.options.shard_numbers
        # Whole cases keep their batches and findings together, but a few cases would leave shards empty.
        by_case = len(self.cases) >= 4 * shards
        for number, case in enumerate(self.cases):
            if (only is None or case.name in only) and (not by_case or number % shards == shard):
                items = self.items_of(case, borrow, self.options.seed)
                yield from chunks(
                    case.name, items if by_case else items[(shard + number) % shards :: shards], CASE_UNIT
                )
        for number, path in enumerate(self.files):
            group = f"{number}/{path.name}"
            if only is None or group in only:
                calls = itertools.islice(read_calls(path, self.catalogue.resolve), shard, None, shards)
                wanted = (call for call in calls if self._has_wanted_dtype(call))
                yield from chunks(
                    group, (Item(self.catalogue.case_of(call), call, True) for call in wanted), FILE_UNIT
                )

    def items_of(self, case: Case, borrow: Borrow, seed: int) -> list[Item]:
        calls = samples_of(case, Context(case.name, case.op, seed, self.options.thorough, borrow))
        wanted = [call for call in calls if self._has_wanted_dtype(call)]
        plain = [call for call in wanted if not call.vmap and not call.dynamic]
        compiled = [call.id for call in (plain if self.options.thorough else _thinned(plain))]
        captured = compiled if self.options.thorough else compiled[:1]
        return [
            Item(
                case, call, False, call.id in compiled or bool(call.vmap or call.dynamic), call.id in captured
            )
            for call in wanted
        ]

    def _has_wanted_dtype(self, call: Call) -> bool:
        return self.options.wants("dtypes", call.dtype or "float32")


def chunks(group: str, items: Iterable[Item], most: int) -> Iterator[Unit]:
    numbers = itertools.count()
    held: list[Item] = []
    elements = 0
    for item in items:
        held.append(item)
        elements += item.call.size
        if len(held) == most or elements > UNIT_ELEMENTS:
            yield Unit(f"{group}#{next(numbers)}", tuple(held))
            held, elements = [], 0
    if held:
        yield Unit(f"{group}#{next(numbers)}", tuple(held))


def samples_of(case: Case, context: Context) -> list[Call]:
    try:
        calls = [call for family in case.samples for call in family(context)]
    except (ArithmeticError, AttributeError, LookupError, NameError, TypeError, ValueError) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {error} (at {frame.filename}:{frame.lineno})"
        raise UsageError(f"{case.origin}: the samples of {case.name} could not be made: {cause}") from None
    ordinary = [call for call in calls if not (call.edge or call.vmap or call.dynamic)]
    calls += [
        replace(twin, id=f"{call.id}-spelled-out") for call in ordinary if (twin := case.with_defaults(call))
    ]
    seeds = [
        call for call in ordinary if call.dtype == "float32" and all(each.size > 1 for each in call.arrays)
    ]
    if seeds and case.vmap and not any(call.vmap for call in calls):
        calls += _mapped(seeds[0], context)
    if seeds and case.dynamic and not any(call.dynamic for call in calls):
        calls += _dynamic(seeds[0])
    variant = case.name.partition(":")[2]
    seen: Counter[str] = Counter()
    named = []
    for call in calls:
        name = "-".join(filter(None, (variant, call.id, call.dtype)))
        seen[name] += 1
        unique = name if seen[name] == 1 else f"{name}-{seen[name]}"
        named.append(replace(call, id=unique, op=case.op, case=case.name if case.name != case.op else ""))
    return named


def _thinned(calls: list[Call]) -> list[Call]:
    ordinary = sorted((call for call in calls if not call.edge), key=lambda call: call.dtype != "float32")
    picks = ordinary[:COMPILED_ORDINARY]
    for dtype in _COMPILED_DTYPES:
        picks += [call for call in ordinary[COMPILED_ORDINARY:] if call.dtype == dtype][:1]
    for edge in COMPILED_EDGES:
        picks += [call for call in calls if call.edge == edge][:1]
    return picks or calls[:COMPILED_ORDINARY]


def _mapped(call: Call, context: Context) -> Iterator[Call]:
    """A batch of three, each member a shuffle of the call's own values, so that it stays in the op's domain."""
    rng = context.rng("vmap")
    for in_axis, out_axis in ((0, 0), (1, 0), (0, -1)):
        batched = [
            each.holding(np.stack([rng.permutation(each.values) for _ in range(3)], in_axis))
            for each in call.arrays
        ]
        vmap = Vmap((in_axis,) * len(batched), out_axis)
        yield replace(call.with_arrays(batched), id=f"vmap-{in_axis}-to-{out_axis}", vmap=vmap)


def _dynamic(call: Call) -> Iterator[Call]:
    """Every dimension grows alike, which keeps operands that match or broadcast doing so."""
    then = tuple(
        tuple(
            each.holding(np.resize(each.values, [size + more * (size > 1) for size in each.shape]))
            for each in call.arrays
        )
        for more in (1, 3)
    )
    dimensions = tuple((None,) * len(each.shape) for each in call.arrays)
    yield replace(call, id="unknown-dimensions", dynamic=Dynamic(dimensions, then))
    yield replace(call, id="unknown-rank", dynamic=Dynamic((None,) * len(call.arrays), then))
