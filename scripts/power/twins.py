"""Harmless twins: other right answers to a task."""

from dataclasses import replace

import numpy as np

from difftest._compare.numbers import spacing, widen
from difftest._compare.variations import task_in_double
from difftest._data.arrays import is_inexact
from difftest._data.trees import arrays_in, map_arrays
from difftest._workers.backends import Backend
from difftest_backends.torch.adapter import Torch

UNFUSED = "composed in the dtype"


class OneByOne(Torch):
    options = ""

    def preamble(self, device, mode, check):
        entering = f"from power.summing import OtherSums\nOtherSums({self.options}).__enter__()\n"
        return super().preamble(device, mode, check) + entering


class LastFirst(OneByOne):
    options = "last_first=True"


class Unfused(OneByOne):
    options = "unfused=True"


def summing_backends():
    """They pass for torch, so that they take its spellings."""
    adapters = {"summed one by one": OneByOne, "summed in another order": LastFirst, UNFUSED: Unfused}
    return [Backend(name, "torch", adapter()) for name, adapter in adapters.items()]


def in_float64(reference, answer):
    """The reference's arrays when it is given float64, or None if they have another form then."""
    [wide] = reference.side.runners["eager"].run([task_in_double(answer.task)])
    return arrays_in(wide.value) if has_the_form_of(wide, answer.outcome) else None


def has_the_form_of(outcome, model):
    shapes = ([array.shape for array in arrays_in(side.value)] for side in (outcome, model))
    return outcome.ok and next(shapes) == next(shapes)


def holding(outcome, values):
    """The outcome with these values in its arrays, each rounded to its dtype."""
    supply = iter(values)
    return replace(outcome, value=map_arrays(lambda array: array.holding(next(supply)), outcome.value))


def moved_by_a_unit(array, signs):
    if not is_inexact(array.dtype):
        return array.values
    values = widen(array.values)
    step = spacing(values.real, array.dtype)
    if values.dtype.kind == "c":
        step = step + 1j * spacing(values.imag, array.dtype)
    moved = array.holding(values + signs * step).values
    return np.where(np.isfinite(moved), moved, array.values)
