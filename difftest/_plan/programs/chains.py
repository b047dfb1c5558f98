"""Random chains of the catalogue's ops, in every dtype. Each step is one of a case's samples, on the result before it.

NumPy does not know these ops, so the reference is asked for each step's result. It also gets the step in float64 and on
slightly other inputs, and a step that would turn rounding into a jump is refused.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from difftest._data.arrays import INTEGERS, Array, array, dtype_class, epsilon, is_index, is_inexact, widened
from difftest._data.calls import PROGRAM, Call, Ref, is_in_place, reads_storage
from difftest._data.case import Case, Context, with_defaults
from difftest._data.outcomes import Outcome
from difftest._data.tasks import PlannedCall, Unit
from difftest._data.trees import arrays_in, map_arrays
from difftest._plan.catalogue import Catalogue, why_no_step
from difftest._plan.depth.profile import CaseProfile
from difftest._plan.frameworks import Frameworks
from difftest._plan.programs.roles import COMPUTATION, role_of
from difftest._plan.selection import as_sample
from difftest._plan.structure import has_structure
from difftest.families import REALS, draw
from difftest.families._values import recast

# A compiler computes in wider registers than most dtypes have, so the narrow ones get more than an even share.
_DTYPE_WEIGHTS = {
    **dict.fromkeys(("uint8", "int8", "float32"), 4),
    **dict.fromkeys(("int16", "float16", "bfloat16"), 2),
    **dict.fromkeys(("bool", "int32", "int64", "float64", "complex64", "complex128"), 1),
}
_SHAPES = ((3,), (5,), (37,), (2, 3), (3, 3), (4, 19), (2, 3, 4))
# What compilers fuse into one kernel. Each entry has the roles that a step may have, and the chance of that step.
_OUTLINE = (
    ((COMPUTATION,), 1.0),
    ((COMPUTATION,), 0.8),
    ((COMPUTATION,), 0.3),
    (("rearrangement", "view", "selection"), 0.6),
    (("reduction", "cast", "comparison", "index of an extreme"), 0.8),
)
# The chance that a step is drawn from the whole catalogue, and not from the common ops of its role.
_ANY_OP = 0.25
_WRITE_BACK = 0.15
# Integers do not round, so they can go through many ops. A compiler's faults lie between two fused ops, and one long chain
# has as many such pairs as ten short ones, in a single kernel.
_LONG_CHAIN, _LONG_STEPS = 0.7, 24
# A compiler writes other code for a single element than for whole vectors and their tail.
_LONG_SHAPES = ((1,), (37,))
_TRIES = 12  # for one step
_MOST_ELEMENTS = 1024
_LARGEST = {"float": 1e3, "complex": 1e3, "integer": 2**24, "bool": 1}
_ROUNDINGS = 8


@dataclass(frozen=True)
class _Value:
    ref: Ref
    array: Array
    wide: Array  # as it would be with no rounding on the way
    is_view: bool = False


class Chains:
    def __init__(self, catalogue: Catalogue, seed: int, dtypes: Sequence[str]) -> None:
        self._seed, self._profiles = seed, dict[str, CaseProfile]()
        self._weights = {dtype: _DTYPE_WEIGHTS.get(dtype, 1) for dtype in dtypes or _DTYPE_WEIGHTS}
        self._cases = [case for case in catalogue.cases.values() if _can_be_chained(case)]
        self._common = [case for case in self._cases if _is_common(case)]
        self._computations = [case for case in self._common if role_of(case.op) == COMPUTATION]

    def generated(self, number: int, frameworks: Frameworks) -> Call | None:
        """The chain with this number. None if no two steps that were drawn fit together."""
        rng = np.random.default_rng([self._seed, number, 1])
        shares = np.array(list(self._weights.values()))
        dtype = str(rng.choice(list(self._weights), p=shares / shares.sum()))
        is_long = dtype in INTEGERS and rng.random() < _LONG_CHAIN
        chain = (_LongChain if is_long else _Chain)(rng, dtype, frameworks)
        for cases in [self._computations] * _LONG_STEPS if is_long else self._outline(rng):
            for index in rng.integers(len(cases), size=_TRIES):
                if chain.extend(self._profile(cases[index], frameworks)):
                    break
        return replace(chain.program(), id=f"chain-{self._seed}-{number}") if len(chain.steps) > 1 else None

    def _outline(self, rng: np.random.Generator) -> Iterator[Sequence[Case]]:
        """For each step of a short chain, the cases that it is drawn from."""
        for roles in (roles for roles, chance in _OUTLINE if rng.random() < chance):
            is_any = rng.random() < _ANY_OP
            yield self._cases if is_any else [case for case in self._common if role_of(case.op) in roles]

    def _profile(self, case: Case, frameworks: Frameworks) -> CaseProfile:
        if case.name not in self._profiles:
            context = Context(case.name, case.op, self._seed, False, frameworks.borrow)
            own = [call for family in case.samples for call in family(context) if call.size <= _MOST_ELEMENTS]
            self._profiles[case.name] = CaseProfile.of(case, own, context)
        return self._profiles[case.name]


def _can_be_chained(case: Case) -> bool:
    # A solver needs a well-conditioned input, and an earlier step decides how the input lies in memory.
    is_suited = case.compiled and not (case.normwise or reads_storage(case.op) or is_in_place(case.op))
    return is_suited and not why_no_step(case)


def _is_common(case: Case) -> bool:
    is_operator = case.op.startswith("Tensor.__")
    if role_of(case.op) == COMPUTATION:
        return case.works_by_element and (case.quick or is_operator)
    return is_operator or "." not in case.op


class _Chain:
    """One program as it grows."""

    def __init__(self, rng: np.random.Generator, dtype: str, frameworks: Frameworks) -> None:
        self._rng, self._dtype, self._frameworks = rng, dtype, frameworks
        self.inputs: list[Array] = []
        self.steps: list[Call] = []
        self._values: list[_Value] = []  # the first input, and then each step's result
        self._has_ended = False  # the last step gave several tensors, which no step takes

    def extend(self, profile: CaseProfile) -> bool:
        """Adds one of the case's samples as a step, if that suits the last result."""
        if self._has_ended or not profile.bases:
            return False
        base = profile.bases[self._rng.integers(len(profile.bases))]
        places = profile.operands(base)
        last = self._values[-1] if self._values else self._first(base.arrays[places[0]])
        if not _takes(profile, base, places, last.array):
            return False
        operands = self._operands(base, places, last)
        sample = as_sample(profile.case, with_defaults(profile.case, base) or base, "")
        outcome, wide, *moved = self._outcomes(profile.case, sample, operands)
        if not self._suits(outcome) or not all(_is_close(outcome, other) for other in (wide, *moved)):
            return False
        if not self._values:
            self.inputs, self._values = [last.array], [last]
        refs = iter([own.ref if isinstance(own, _Value) else self._input(own) for own in operands])
        args, kwargs = map_arrays(lambda _: next(refs), (sample.args, sample.kwargs))
        self.steps.append(Call("", sample.op, args, kwargs, case=sample.case))
        self._has_ended = not isinstance(outcome.value, Array)
        if not self._has_ended:
            is_view = not outcome.memory or any(placement.shares for placement in outcome.memory)
            self._values.append(_Value(Ref(f"v{len(self.steps) - 1}"), outcome.value, wide.value, is_view))
        return True

    def program(self) -> Call:
        steps, returns = list(self.steps), (Ref(f"v{len(self.steps) - 1}"),)
        first, *results = self._values
        # PyTorch leaves a write undefined if it overlaps what it reads, as a view of the input would.
        fitting = [own for own in results if not own.is_view and _are_alike(own.array, first.array)]
        if self._rng.random() < _WRITE_BACK and fitting:
            steps.append(Call("", "Tensor.copy_", (first.ref, fitting[-1].ref)))
        return Call("", PROGRAM, tuple(self.inputs), steps=tuple(steps), returns=returns)

    def _suits(self, outcome: Outcome) -> bool:
        return _is_usable(outcome)

    def _first(self, own: Array) -> _Value:
        """The program's input. Half have the sample's own shape and range, which a convolution or a logarithm needs."""
        shape = _SHAPES[self._rng.integers(len(_SHAPES))]
        given = recast(own, self._dtype) if self._rng.random() < 0.5 else self._drawn(shape, self._dtype)
        return _Value(Ref("x0"), given, widened(given))

    def _drawn(self, shape: tuple[int, ...], dtype: str) -> Array:
        if dtype not in ("uint8", "int8", "int16"):
            return draw(self._rng, shape, dtype, REALS)
        # Over their whole range most arithmetic wraps around, which a compiler must do after every step.
        limits = np.iinfo(dtype)
        return array(self._rng.integers(limits.min, limits.max, shape, endpoint=True), dtype)

    def _operands(self, base: Call, places: Sequence[int], last: _Value) -> list[_Value | Array]:
        """For each of the sample's arrays, an earlier value or a new input that fits the last result."""
        first = base.arrays[places[0]]
        sizes = dict(zip(first.shape[::-1], last.array.shape[::-1], strict=False))
        earlier = [own for own in (*self._values, last) if _are_alike(own.array, last.array)]

        def operand(place: int, given: Array) -> _Value | Array:
            is_alike = given.shape == first.shape
            if place == places[0]:
                return last
            if place in places and is_alike and self._rng.random() < 0.5:
                return earlier[self._rng.integers(len(earlier))]
            if is_index(given, first.dtype):
                return given
            shape = last.array.shape if is_alike else tuple(sizes.get(size, size) for size in given.shape)
            resized = given.holding(np.resize(given.values, shape))
            return recast(resized, last.array.dtype) if given.dtype == first.dtype else resized

        return [operand(*numbered) for numbered in enumerate(base.arrays)]

    def _outcomes(self, case: Case, sample: Call, operands: Sequence[_Value | Array]) -> list[Outcome]:
        """Of the step as it is, in float64, and in float64 with the earlier results moved up and down."""
        narrow = sample.with_arrays(own.array if isinstance(own, _Value) else own for own in operands)
        in_double = sample.mapped(widened)
        shares = [self._rng.uniform(-1, 1, given.shape) for given in narrow.arrays]

        def moved(own: _Value | Array, share: np.ndarray) -> Array:
            if not isinstance(own, _Value) or not is_inexact(own.array.dtype):
                exact: Array = widened(own.wide if isinstance(own, _Value) else own)
                return exact
            return own.wide.holding(own.wide.values * (1 + _resolution(own.array.dtype) * share))

        wide = (
            in_double.with_arrays(
                moved(own, sign * share) for own, share in zip(operands, shares, strict=True)
            )
            for sign in (0, 1, -1)
        )
        return self._frameworks.outputs(
            Unit("chain#0", tuple(PlannedCall(case, call) for call in (narrow, *wide)))
        )

    def _input(self, given: Array) -> Ref:
        self.inputs.append(given)
        return Ref(f"x{len(self.inputs) - 1}")


class _LongChain(_Chain):
    """Elementwise ops in one integer dtype. Each result is returned in int64, which shows whether it has wrapped around."""

    def program(self) -> Call:
        casts = [Call("", "Tensor.long", (own.ref,)) for own in self._values[1:]]
        returns = tuple(Ref(f"v{len(self.steps) + number}") for number in range(len(casts)))
        return Call("", PROGRAM, tuple(self.inputs), steps=(*self.steps, *casts), returns=returns)

    def _suits(self, outcome: Outcome) -> bool:
        """Zeros would stay zeros through most of the later steps."""
        return _is_usable(outcome) and outcome.value.dtype == self._dtype and bool(outcome.value.values.any())

    def _first(self, own: Array) -> _Value:
        given = self._drawn(_LONG_SHAPES[self._rng.integers(len(_LONG_SHAPES))], self._dtype)
        return _Value(Ref("x0"), given, given)


def _takes(profile: CaseProfile, base: Call, places: Sequence[int], given: Array) -> bool:
    """Whether the op is defined on this array in place of the sample's own. The reference does not check all of that."""
    first, case = base.arrays[places[0]], profile.case
    if dtype_class(given.dtype) not in map(dtype_class, profile.dtypes):
        return False
    if any(has_structure(base.arrays[place].values) for place in places) and not case.works_by_element:
        return False
    if (case.ties or case.promise) and len(np.unique(given.values)) < given.size:
        return False
    holds_the_indices = (
        len(given.shape) == len(first.shape) and np.greater_equal(given.shape, first.shape).all()
    )
    return bool(holds_the_indices) or not any(is_index(own, first.dtype) for own in base.arrays)


def _are_alike(first: Array, second: Array) -> bool:
    return (first.dtype, first.shape) == (second.dtype, second.shape)


def _resolution(dtype: str) -> float:
    """How far two sound kernels' results may be apart, as a share of their size."""
    return max(2 * epsilon(dtype), 1e-4)


def _is_usable(outcome: Outcome) -> bool:
    outputs = arrays_in(outcome.value)
    return (
        bool(outputs)
        and not outcome.changed
        and not any(map(_is_constant, outputs))
        and all(0 < given.size <= _MOST_ELEMENTS for given in outputs)
        and all((np.abs(given.values + 0.0) <= _LARGEST[dtype_class(given.dtype)]).all() for given in outputs)
    )


def _is_constant(given: Array) -> bool:
    """Whether all floats are equal, as those of `x / x` are. The gradient is then nothing but rounding."""
    return is_inexact(given.dtype) and given.size > 1 and len(np.unique(given.values)) == 1


def _is_close(outcome: Outcome, other: Outcome) -> bool:
    """Whether the results are a few roundings apart at most, and on the same side of zero, where many ops bend."""
    outputs, others = arrays_in(outcome.value), arrays_in(other.value)
    if [given.shape for given in outputs] != [given.shape for given in others]:
        return False

    def is_close(given: Array, wide: Array) -> bool:
        if not is_inexact(given.dtype):
            return np.array_equal(given.values, wide.values)
        error = np.abs(given.values - wide.values)
        allowed = _ROUNDINGS * _resolution(given.dtype) * np.abs(given.values).max()
        return bool((error <= np.minimum(allowed, np.abs(given.values) / 2)).all())

    return all(map(is_close, outputs, others))
