"""Spoils the reference's outcomes, and has them judged as a run judges a target's."""

import zlib
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from difftest._checks import checks
from difftest._checks.judging import audit, judge
from difftest._compare.gradients import where_defined
from difftest._compare.numbers import spacing, widen
from difftest._compare.variations import task_in_double
from difftest._data.arrays import Array, epsilon, is_inexact
from difftest._data.tasks import Unit
from difftest._data.trees import arrays_in, map_leaves
from difftest._run.options import resolve
from difftest._run.scope import selection_for
from difftest._run.session import Session
from power import twins
from power.faults import FAULTS
from power.inputs import drawn_calls

CHECKS = ("output", "grad", "backward", "gradgrad", "jvp")
# A fault counts where it is this many units in the last place, and this many times the error of the right answers.
LEAST_ULPS, LEAST_RATIO = 16, 100


class Trial(NamedTuple):
    family: str
    op: str
    sample: str
    inputs: str
    dtype: str
    check: str
    change: str  # the fault's name, or the twin's
    is_fault: bool
    verdict: str
    message: str


def trials(ops, seed, shard=0, shards=1):
    """All trials for these ops, or for the whole catalogue if there are none."""
    # PyTorch's polygamma takes minutes just beside a mask, so the referee must not wait long for it.
    settings = {"backends": "torch", "seed": seed, "cache": False, "timeout": 5}
    options = resolve({"selection": ops, "all": not ops, **settings})
    selection = selection_for(options)
    with closing(Session(options)) as session, np.errstate(all="ignore"):
        session.start()
        summing = twins.summing_backends()
        for backend in summing:
            session.manager.add(backend)
        # A case with a reference of its own has no outcomes of PyTorch's.
        for case in [case for case in selection.cases if not case.reference][shard::shards]:
            rng = np.random.default_rng([seed, zlib.crc32(case.name.encode())])
            for inputs, dtype, planned in drawn_calls(selection.calls_of(case, session, seed), rng):
                reference = session.reference(Unit("power", (planned,)))
                sides = [session.side(backend, "cpu") for backend in summing]
                for check in (checks()[name] for name in CHECKS):
                    for judged in _judged(reference, sides, check, planned, rng):
                        yield Trial(
                            case.family, case.name, planned.call.id, inputs, dtype, check.name, *judged
                        )
                for side in sides:
                    side.close()


def _judged(reference, sides, check, planned, rng):
    if not (check.applies(planned) and check.worthwhile(reference, [reference.task(planned)])):
        return
    [expected] = check.expected(reference, [planned])
    arrays = arrays_in(expected.outcome.value)
    floating = [place for place, array in enumerate(arrays) if is_inexact(array.dtype) and array.size]
    # Beside a gross error of PyTorch's own, its outcome is no right answer to spoil.
    if not floating or audit(reference, check, expected):
        return

    def verdict_on(outcome):
        judgement = judge(reference, check, replace(expected, outcome=outcome), expected)
        return judgement.verdict, judgement.message

    wide = twins.in_float64(reference, expected)
    harmless, errors = _harmless(sides, expected, wide, rng)
    for name, outcome in harmless.items():
        yield name, False, *verdict_on(outcome)
    place = floating[rng.integers(len(floating))]
    array, truth = arrays[place], widen((wide or arrays)[place].values)
    error = np.max([np.abs(widen(values[place]) - truth) for values in errors], axis=0)
    if epsilon(array.dtype) == epsilon("float64"):
        error = np.fmax(error, _error_in_float64(reference, check, expected, place))
    least = np.asarray(np.maximum(LEAST_ULPS * spacing(truth, array.dtype), LEAST_RATIO * error))
    # Zero has no last place, so a fault there is as large as the least that counts at any other element.
    if (others := least[np.isfinite(least) & (truth != 0)]).size:
        least = np.where(truth == 0, np.maximum(least, others.min()), least)
    least = np.where(_has_a_value(check, expected, array), least, np.nan)
    for fault in FAULTS if np.isfinite(least).any() else ():
        spoiled = array.holding(fault(widen(array.values), np.asarray(least), rng)).values
        if ((np.abs(spoiled - truth) >= least) & np.isfinite(spoiled)).any():
            values = [spoiled if index == place else given.values for index, given in enumerate(arrays)]
            yield fault.__name__.replace("_", " "), True, *verdict_on(twins.holding(expected.outcome, values))


def _harmless(sides, expected, wide, rng):
    """The twins that are not the reference's outcome itself, and the values of all the right answers."""
    arrays, values = arrays_in(expected.outcome.value), {}
    for side in sides:
        if twins.has_the_form_of(outcome := side.runners["eager"].run([expected.task])[0], expected.outcome):
            values[side.name] = [array.values for array in arrays_in(outcome.value)]
    beside = []
    if not expected.task.case.must_be_exact:
        if wide:
            values["computed in float64"] = [array.values for array in wide]
        signs = [rng.choice([-1, 1], array.shape) for array in arrays]
        values["moved by a unit"] = list(map(twins.moved_by_a_unit, arrays, signs))
        beside = [[twins.moved_by_a_unit(array, -sign) for array, sign in zip(arrays, signs, strict=True)]]
    # A composed formula that overflows on the way, where the fused one does not, is no right answer.
    pairs = zip(values.get(twins.UNFUSED, ()), arrays, strict=False)
    if any((np.isfinite(composed) != np.isfinite(array.values)).any() for composed, array in pairs):
        del values[twins.UNFUSED]
    outcomes = {name: twins.holding(expected.outcome, own) for name, own in values.items()}
    # The unfused twin is only judged. Its larger errors would make the faults beside them easier to find.
    sizing = [expected.outcome, *(own for name, own in outcomes.items() if name != twins.UNFUSED)]
    rights = [[array.values for array in arrays_in(own.value)] for own in sizing]
    return {name: own for name, own in outcomes.items() if own != expected.outcome}, rights + beside


def _error_in_float64(reference, check, expected, place):
    """PyTorch's error there, by mpmath if the case has a formula. Else it is that in float32, in as many last places."""
    shape, referee = (
        arrays_in(expected.outcome.value)[place].shape,
        check.referee(reference, expected.task.planned),
    )
    single = _in_float32(expected.task)
    outcomes = reference.side.runners["eager"].run([single, task_in_double(single)])
    error = np.zeros(shape)
    if all(twins.has_the_form_of(outcome, expected.outcome) for outcome in outcomes):
        narrow, wide = (arrays_in(outcome.value)[place].values for outcome in outcomes)
        error = np.nan_to_num(np.abs(narrow - wide), posinf=0) * epsilon("float64") / epsilon("float32")
    if referee.exact and (truth := referee.exact(referee.task, place, np.ones(shape, bool))) is not None:
        return np.where(
            np.isnan(truth), error, np.abs(arrays_in(expected.outcome.value)[place].values - truth)
        )
    return error


def _in_float32(task):
    def narrowed(leaf):
        narrower = {"float64": "float32", "complex128": "complex64"}
        return leaf.holding(leaf.values, narrower.get(leaf.dtype)) if isinstance(leaf, Array) else leaf

    cotangents = tuple((path, narrowed(cotangent)) for path, cotangent in task.cotangents)
    return replace(
        task.with_call(task.call.mapped(narrowed)),
        cotangents=cotangents,
        tangents=map_leaves(narrowed, task.tangents),
    )


def _has_a_value(check, expected, array):
    """PyTorch leaves a derivative arbitrary where the function is not defined, so no value there is a fault."""
    defined = None if check.form == "output" else where_defined(expected.task.call, expected.forward.value)
    if defined is None:
        return np.isfinite(array.values)
    is_pointwise = expected.task.case.works_by_element and defined.shape == array.shape
    return np.isfinite(array.values) & (defined if is_pointwise else False)
