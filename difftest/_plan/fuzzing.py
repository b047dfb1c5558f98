"""A plan that goes on until its time is up: the families under new seeds, with their calls mutated."""

import itertools
import math
import time
from collections.abc import Container, Iterator
from dataclasses import replace

import numpy as np

from difftest._data.arrays import FLOATS, INTEGERS, Array, Values
from difftest._data.calls import Call
from difftest._data.case import Case
from difftest._data.errors import UsageError
from difftest._data.tasks import PlannedCall, Unit
from difftest._plan.edges import edge_of
from difftest._plan.frameworks import Frameworks
from difftest._plan.plan import CASE_UNIT, Partition, Plan, chunks
from difftest._plan.selection import Selection

_SPECIAL = (0.0, -0.0, 1.0, -1.0, 0.5, 2.0, np.pi, -np.pi / 2, np.inf, -np.inf, np.nan)
_SIZES = (1, 2, 3, 5, 8, 15, 16, 17, 31, 33, 64)
_MOST_ELEMENTS = 20_000


class Fuzzing(Plan):
    digest = ""  # a search has no fixed inputs
    thinned, is_search = False, True

    def __init__(self, selection: Selection, seconds: float) -> None:
        if selection.files:
            raise UsageError("fuzz takes ops, globs and case files, not call files")
        self._selection, self._seconds = selection, seconds
        self._rounds, self.catalogue = 0, selection.catalogue
        self.size = len(self._selection.cases)

    def partitions(self, only: Container[str] | None = None) -> Iterator[Partition]:
        deadline = time.monotonic() + self._seconds
        for number in itertools.count(1) if only is None else range(1, self._rounds + 1):
            self._rounds = max(self._rounds, number)
            for index, case in enumerate(self._selection.cases):
                group = f"{case.name}/{number}"
                if only is None and number > 1 and time.monotonic() > deadline:
                    return
                if only is None or group in only:
                    yield Partition(group, (index, number))

    def units_of(self, partition: Partition, frameworks: Frameworks) -> Iterator[Unit]:
        index, number = partition.content
        return chunks(
            partition.group, self._calls(self._selection.cases[index], number, frameworks), CASE_UNIT
        )

    def _calls(self, case: Case, number: int, frameworks: Frameworks) -> Iterator[PlannedCall]:
        rng = np.random.default_rng([self._selection.sampling.seed, number, *case.name.encode()])
        for planned in self._selection.calls_of(case, frameworks, seed=int(rng.integers(2**62))):
            call = planned.call
            if call.is_plain and not call.edge:
                call = _mutated(case, call, rng)
                call = replace(call, edge=edge_of(call))
            yield replace(planned, call=replace(call, id=f"{call.id}-fuzz{number}"))


def _mutated(case: Case, call: Call, rng: np.random.Generator) -> Call:
    """The call on other inputs. Only an elementwise op takes any values and shapes, so another's are only scaled."""
    sizes = {size: int(rng.choice(_SIZES)) for given in call.arrays for size in given.shape if size > 1}
    shapes = [[sizes.get(size, size) for size in given.shape] for given in call.arrays]
    # The size is checked before any array is made, since a sample of rank 8 could grow to terabytes.
    small = all(math.prod(shape) <= _MOST_ELEMENTS for shape in shapes)
    # Among inputs of different dtypes may be an index, which would not survive resizing.
    if case.works_by_element and small and len({given.dtype for given in call.arrays}) == 1:
        pairs = zip(call.arrays, shapes, strict=True)
        resized = (given.holding(np.resize(given.values, shape)) for given, shape in pairs)
        return call.with_arrays(given.holding(_values(given, rng)) for given in resized)
    scale = 2.0 ** rng.integers(-6, 7)
    return call.with_arrays(
        given.holding(given.values * scale) if given.differentiable else given for given in call.arrays
    )


def _values(given: Array, rng: np.random.Generator) -> Values:
    if given.dtype in INTEGERS and rng.random() < 0.5:
        limits = np.iinfo(given.dtype)
        anywhere = rng.integers(limits.min, limits.max, given.shape, given.dtype, endpoint=True)
        return np.asarray(anywhere >> int(rng.integers(limits.bits - 1)))
    if given.dtype not in FLOATS:
        return given.values
    reach = 4 if given.dtype == "float16" else rng.choice([2, 8, 30])
    values = [
        rng.uniform(-1, 1, given.shape) * 10 ** rng.uniform(-1, 2),
        rng.choice([-1, 1], given.shape) * 10 ** rng.uniform(-reach, reach, given.shape),
        rng.integers(-12, 13, given.shape) / 2,
        rng.integers(-3, 4, given.shape)
        + rng.choice([-1, 1], given.shape) * 10 ** rng.uniform(-7, -1, given.shape),
    ][rng.integers(4)]
    is_special = rng.random(given.shape) < rng.choice([0, 0, 0.2])
    return np.where(is_special, rng.choice(_SPECIAL, given.shape), values)
