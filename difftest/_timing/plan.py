"""A selection's calls, and for each case those that are to be timed."""

from collections.abc import Container, Iterator
from dataclasses import replace

from difftest._data.calls import Call, is_optimizer
from difftest._data.case import Case, Context, with_defaults
from difftest._data.tasks import PlannedCall, Unit
from difftest._plan.axes import Dimension, Shapes, learn
from difftest._plan.depth.profile import CaseProfile
from difftest._plan.frameworks import Frameworks
from difftest._plan.plan import Partition, Plan
from difftest._plan.selection import Selection, as_sample

# The most elements of any one tensor. The smallest size is the case's own sample, whose time is all overhead.
_SIZES = {"small": 0, "medium": 2**15, "large": 2**20}
_TIMED = "/timed"  # ends the group of a case's calls that are to be timed


class TimedPlan(Plan):
    def __init__(self, selection: Selection) -> None:
        self._selection, self.catalogue, self.thinned = selection, selection.catalogue, selection.thinned
        self.size, self.digest = selection.size + len(selection.cases), f"timed {selection.digest}"
        self.timed: dict[str, Unit] = {}  # filled as the units are made, so they must be made in this process

    def partitions(self, only: Container[str] | None = None) -> Iterator[Partition]:
        yield from self._selection.partitions(only)
        for number, case in enumerate(self._selection.cases):
            if only is None or case.name + _TIMED in only:
                yield Partition(case.name + _TIMED, number)

    def units_of(self, partition: Partition, frameworks: Frameworks) -> Iterator[Unit]:
        if partition.unit or not partition.group.endswith(_TIMED):
            for unit in self._selection.units_of(partition, frameworks):
                if unit.calls[0].from_file:
                    self.timed[unit.id] = unit
                yield unit
        elif calls := tuple(self._calls(self._selection.cases[partition.content], frameworks)):
            unit = Unit(f"{partition.group}#0", calls)
            self.timed[unit.id] = unit
            yield unit

    def _calls(self, case: Case, frameworks: Frameworks) -> Iterator[PlannedCall]:
        sampling = self._selection.sampling
        context = Context(case.name, case.op, sampling.seed, False, frameworks.borrow)
        profile = CaseProfile.of(case, [call for family in case.samples for call in family(context)], context)
        if not profile.bases or is_optimizer(case.op):
            return
        base = profile.pointwise or profile.bases[0]
        shapes = (
            None if case.promise or case.normwise else learn(base, self._selection.trials(case, frameworks))
        )
        sized = {"small": base}
        for size, most in _SIZES.items():
            if shapes and (lengths := _lengths(shapes, most)):
                sized[size] = shapes.resized(lengths, context.rng("timed", size))
        named = sampling.dtypes or (() if case.family else case.named_dtypes)
        for dtype in [dtype for dtype in profile.dtypes if dtype in named] if named else [profile.main]:
            for size, call in sized.items():
                call = profile.in_dtype(with_defaults(case, call) or call, dtype)
                yield PlannedCall(
                    case, _named(case, call, size), captured=False, by_backward=False, further=False
                )


def _named(case: Case, call: Call, size: str) -> Call:
    id = "-".join(filter(None, (case.name.partition(":")[2], "timed", size, call.dtype)))
    edge = "" if size == "small" else "long"
    return as_sample(case, replace(call, edge=edge), id)


def _lengths(shapes: Shapes, most: int) -> dict[Dimension, int]:
    """Powers of two that are as even as can be, and give no tensor more elements than that."""
    # A dimension that is not in the first input, and adds nothing to the output, is like the width of a filter.
    growing = [own for own in shapes.dimensions if own.power > 0 or shapes.is_in_first_input(own)]
    lengths: dict[Dimension, int] = {}
    while growing:
        shortest = min(reversed(growing), key=lambda own: lengths.get(own, own.length))
        longer = {**lengths, shortest: 2 ** lengths.get(shortest, shortest.length).bit_length()}
        if shapes.largest(longer) <= most:
            lengths = longer
        else:
            growing.remove(shortest)
    return lengths
