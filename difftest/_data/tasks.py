"""The work of a run: units of planned calls, and the tasks that checks make of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from difftest._data.arrays import Array, DType, array
from difftest._data.calls import Call, Ref
from difftest._data.case import Case, case_for, spellings_of
from difftest._data.limitations import Refusal
from difftest._data.outcomes import Mode, Outcome
from difftest._data.steps import Cotangents, Form, Step
from difftest._data.trees import leaves

MEASURE = "measure"  # in place of a check's name, for a task whose step is `measured`
# A recording's outcomes for one unit, backend and device, by mode, check, sample and spelling.
Tape = dict[tuple[object, ...], Outcome]


@dataclass(frozen=True)
class PlannedCall:
    case: Case
    call: Call
    from_file: bool = False
    compiled: bool = True  # whether the compiled modes take it
    captured: bool = True  # whether the check `capture` takes it
    by_backward: bool = True  # whether the check `backward` takes it
    further: bool = True  # whether the checks of further derivatives take it
    compiled_further: bool = True  # whether they do in compiled modes too, where each costs a compilation
    measured: bool = False  # the plan asks only for the size of its largest intermediate tensor
    by_ones: bool = False  # its cotangents and tangents are ones, which a script can leave unsaid
    fill: int = 0  # the byte with which memory is filled as it is allocated, so that a result shows what is left unwritten

    def __post_init__(self) -> None:
        object.__setattr__(self, "case", case_for(self.case, self.call))
        object.__setattr__(self, "compiled", self.compiled and self.case.compiled)

    @property
    def identity(self) -> tuple[str, str, str]:
        """The `op`, `sample` and `content` that its results have."""
        return self.case.label, self.call.id, self.call.content if self.from_file else ""


@dataclass(frozen=True)
class Unit:
    """Calls that run together, and in this order. Its id is its group, a # and a number."""

    id: str
    calls: tuple[PlannedCall, ...]


def group_of(unit_id: str) -> str:
    """The case or the file that a unit is part of."""
    return unit_id.rpartition("#")[0]


@dataclass(frozen=True)
class Task:
    """One call, in one spelling, as one check needs it run. By default it asks for the call's outputs."""

    planned: PlannedCall
    spelling: str | None  # None where the case declares that the backend lacks the op
    check: str = "output"
    form: Form = "output"
    cotangents: Cotangents = ()
    batchable: bool = True  # whether it may share a compilation with other tasks
    exact: bool = False  # asks the referee's backend for arbitrary precision
    tangents: tuple[Array, ...] = ()
    backend: str = ""  # the adapter's name, by which a program's steps are spelled
    transient: bool = False  # its outcome is needed once, so it is kept neither in memory nor in the cache

    @property
    def case(self) -> Case:
        return self.planned.case

    @property
    def call(self) -> Call:
        return self.planned.call

    @cached_property
    def digest(self) -> tuple[object, ...]:
        cotangents = tuple((path, cotangent.digest) for path, cotangent in self.cotangents)
        tangents = tuple(tangent.digest for tangent in self.tangents)
        return self.call.digest, self.spelling, self.check, self.form, self.exact, cotangents, tangents

    @cached_property
    def step(self) -> Step:
        case, call = self.case, self.call if self.call.meta is None else replace(self.call, meta=None)
        inner = tuple(
            Step(step, spelling=spellings[0], params=own.params, folder=own.folder)
            for step, own, spellings in _spelled_steps(self.planned, self.backend)
        )
        return Step(
            call,
            self.form,
            self.spelling or "",
            case.params,
            case.own_functions.get(self.backend, case.function),
            case.through,
            self.cotangents,
            seeded=case.compare == "random",
            exact=self.exact,
            folder=case.folder,
            tangents=self.tangents,
            inner=inner,
            fill=self.planned.fill,
            measured=self.check == MEASURE,
        )

    @property
    def forward(self) -> Task:
        """The task that only asks for the same call's outputs."""
        return Task(self.planned, self.spelling, backend=self.backend)

    def refusal(self, outcome: Outcome, mode: Mode) -> Refusal:
        """The task and its error, for the backend's limitations to look at."""
        call, text = self.call, f"{outcome.error_type}: {outcome.message}"
        named = [leaf.name for _, leaf in leaves((call.args, call.kwargs)) if isinstance(leaf, DType)]
        dtypes = dict.fromkeys(filter(None, [call.dtype, *(tensor.dtype for tensor in call.arrays), *named]))
        return Refusal(
            text,
            call.op,
            outcome.expression,
            tuple(dtypes),
            self.form != "output",
            mode != "eager",
            self.form == "jvp",
            outcome.site,
        )

    def with_call(self, call: Call) -> Task:
        return self if call is self.call else replace(self, planned=replace(self.planned, call=call))


def tasks_of(planned: PlannedCall, backend: str) -> list[Task]:
    """A case's sample runs in each spelling. A call from a file runs in the one that it names, or the first."""
    spellings, named = spellings_of(planned.case, backend, planned.call), planned.call.spelling
    if planned.from_file:
        spellings = [named] if named and named in spellings else spellings[:1]
    if not spellings or not all(own for *_, own in _spelled_steps(planned, backend)):
        return [Task(planned, None)]
    return [Task(planned, spelling, backend=backend) for spelling in spellings]


def _spelled_steps(planned: PlannedCall, backend: str) -> Iterator[tuple[Call, Case, list[str]]]:
    """Each step of a program, with its case and its spellings."""
    # A spelling's condition tells tensors from numbers. What a step's tensors hold is not known before it runs.
    tensor = next(iter(planned.call.arrays), array(0))
    for step in planned.call.steps:
        case = planned.case.of_steps[step.case or step.op]
        filled = step.mapped(lambda leaf: tensor if isinstance(leaf, Ref) else leaf)
        yield step, case, spellings_of(case, backend, filled)
