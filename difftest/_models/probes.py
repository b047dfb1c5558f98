"""Runs every module on small and on large inputs, which show what the model's own may not: an epsilon, a clamp, a GELU."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

from difftest._models.faults import Fault
from difftest._models.kernels import MOST_ROUNDING, in_a_wider_dtype
from difftest._models.narrowing import ModuleIncomparable
from difftest._models.observing import observed
from difftest._models.overriding import Analysis, charge_crossings
from difftest._models.scaling import SIZES
from difftest._models.sides import ModelSide
from difftest._models.snapshots import Snapshot
from difftest._models.worker.records import OverriddenPass


def probe_faults(
    side: ModelSide, snapshot: Snapshot, analysis: Analysis, guilty: Collection[str]
) -> Iterator[Fault]:
    """`analysis` is that of the model's own inputs. The modules in `guilty` are not judged again."""
    for size in SIZES:
        probe = snapshot.scaled(size)
        faults = _faults(side, probe, analysis.request, guilty)
        # A difference that was harmless on the model's own inputs may not be on these, like a scale before a
        # normalisation. The module that gets it is not to blame if it is right without it.
        calls = [fault.call for fault in faults if fault.call]
        if given := analysis.request.kept & {leaf.name for call in calls for leaf in call.inputs.values()}:
            without = _faults(
                side, probe, replace(analysis.request, kept=analysis.request.kept - given), guilty
            )
            if not {fault.path for fault in faults} <= {fault.path for fault in without}:
                faults = without
        yield from (replace(fault, message=f"on {size} inputs, {fault.message}") for fault in faults)


def _faults(
    side: ModelSide, probe: Snapshot, request: OverriddenPass, guilty: Collection[str]
) -> list[Fault]:
    try:
        seen = observed(side, probe, request)
    except ModuleIncomparable:
        return []
    if not probe.run(probe.reference.single, seen.request).outcome.ok:
        return []
    judged = [
        crossing.leaf.name
        for crossing in seen.crossings
        if crossing.maker and crossing.maker.path not in guilty and crossing.leaf.name not in request.kept
    ]
    # These inputs may take a model where it never goes. So a shape that changes is no fault, nor is an error of any
    # size that a wider dtype cures. Where the backend has no wider kernel, only a large error counts.
    errors = seen.expectation.errors(seen.values, judged)
    doubted = [name for name, error in errors.items() if error.exceeds and not error.is_misshapen]
    wide = in_a_wider_dtype(side, probe, seen.request, seen.expectation, doubted)
    wrong = {
        name: errors[name]
        for name in doubted
        if (wide[name].exceeds if name in wide else MOST_ROUNDING < errors[name].relative_size < math.inf)
    }
    found = Analysis(seen.request, seen.log)
    charge_crossings(found, probe, seen, wrong)
    return found.faults
