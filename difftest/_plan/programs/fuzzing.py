"""A plan of random programs, which goes on until its time is up."""

import itertools
import time
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace

from difftest._data.calls import Call, is_in_place
from difftest._data.results import Result
from difftest._data.tasks import PlannedCall, Unit
from difftest._plan.catalogue import Catalogue
from difftest._plan.frameworks import Frameworks
from difftest._plan.plan import CASE_UNIT, Partition, Plan, chunks
from difftest._plan.programs.builder import TO_AN_INPUT, Signature, signature
from difftest._plan.programs.chains import Chains
from difftest._plan.programs.patterns import generated, with_an_overlap

# Units are short, since the time limit is checked between them. Inductor, which fuses, takes seconds a program.
_PROGRAMS_IN_A_UNIT = {False: 5, True: 2}
_CHAINS_IN_A_UNIT = {False: 5, True: 25}  # Inductor compiles these together.
_SCREENED_PROGRAMS = 400
_CALLS_OF_A_SIGNATURE = 3


class ProgramFuzzing(Plan):
    digest = ""  # a search has no fixed inputs
    thinned, is_search = False, True
    size = 1

    def __init__(self, seed: int, seconds: float, fusing: bool, dtypes: Sequence[str] = ()) -> None:
        self.catalogue, self._seed, self._seconds, self._fusing = Catalogue(), seed, seconds, fusing
        self._chains = Chains(self.catalogue, seed, dtypes)
        self._has_patterns = not dtypes or "float32" in dtypes
        self._avoided: set[Signature] = set()
        self._screened: dict[str, Signature] = {}
        self._units = 0

    def screening(self) -> Partition:
        """The steps that the patterns are made of, each as a plain call. They are the same for every seed."""
        calls: dict[Signature, list[Call]] = defaultdict(list)
        for number in range(_SCREENED_PROGRAMS):
            for call in generated(0, number, fusing=number % 2 == 0)[1]:
                calls[signature(call)].append(call)
        chosen = [call for alike in calls.values() for call in alike[:_CALLS_OF_A_SIGNATURE]]
        named = [replace(call, id=str(index)) for index, call in enumerate(chosen)]
        self._screened = {call.id: signature(call) for call in named}
        return Partition("screening", named, "screening#0")

    def _screening_calls(self, named: Sequence[Call]) -> Iterator[PlannedCall]:
        # Compiling takes long, so it is tried only on one call of each op that writes.
        writes = {call.op: call.id for call in reversed(named) if is_in_place(call.op)}.values()
        return (
            PlannedCall(self.catalogue.case_of(call), call, True, call.id in writes, False, False, False)
            for call in named
        )

    def avoid(self, results: Iterable[Result]) -> list[str]:
        """Leaves out the steps that the screening found wrong alone, and returns their ops."""
        for result in filter(lambda result: result.failing, results):
            op, *types = self._screened[result.sample]
            is_hidden = result.mode != "eager" and result.kind in ("mutation", "aliasing")
            self._avoided.add((op, TO_AN_INPUT) if is_hidden else (op, *types))
        return sorted({op for op, *_ in self._avoided})

    def partitions(self, only: Container[str] | None = None) -> Iterator[Partition]:
        deadline = time.monotonic() + self._seconds
        for number in itertools.count() if only is None else range(self._units):
            if only is None and number and time.monotonic() > deadline:
                return
            self._units = max(self._units, number + 1)
            for group in (f"programs/{number}", f"chains/{number}"):
                if only is None or group in only:
                    # A job's copy of the plan may be from before the screening.
                    yield Partition(group, (number, self._avoided))

    def units_of(self, partition: Partition, frameworks: Frameworks) -> Iterator[Unit]:
        if partition.unit:
            return iter([Unit(partition.unit, tuple(self._screening_calls(partition.content)))])
        number, avoided = partition.content
        is_of_patterns = partition.group.startswith("programs")
        calls = (
            self._of_patterns(number, avoided) if is_of_patterns else self._of_catalogue(number, frameworks)
        )
        planned = (PlannedCall(self.catalogue.case_of(call), call) for call in calls)
        return chunks(partition.group, planned, CASE_UNIT)

    def _of_patterns(self, unit: int, avoided: set[Signature]) -> Iterator[Call]:
        if not self._has_patterns:
            return
        count = _PROGRAMS_IN_A_UNIT[self._fusing]
        for number in range(unit * count, (unit + 1) * count):
            program = generated(self._seed, number, self._fusing, avoided)[0]
            yield program.once
            if program.again:
                yield replace(program, id=f"{program.id}-again")
        yield from filter(None, [with_an_overlap(self._seed, unit, avoided)])

    def _of_catalogue(self, unit: int, frameworks: Frameworks) -> Iterator[Call]:
        count = _CHAINS_IN_A_UNIT[self._fusing]
        numbers = range(unit * count, (unit + 1) * count)
        yield from filter(None, (self._chains.generated(number, frameworks) for number in numbers))
