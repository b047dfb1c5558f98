"""Special inputs for two settings that a model's own inputs do not show: a rate of dropout, and an epsilon."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest._data.arrays import Values
from difftest._data.trees import map_leaves
from difftest._models.faults import Fault, failure
from difftest._models.narrowing import isolated_fault
from difftest._models.sides import Bundle, IsolatedPass, ModelSide
from difftest._models.snapshots import Snapshot
from difftest._models.worker.program import can_be_isolated
from difftest._models.worker.records import Leaf, ModuleCall

_DRAWS = 2**16
SHARE_TOLERANCE = 6 * math.sqrt(2 * 0.25 / _DRAWS)  # six standard deviations of the difference of two shares
SCALE_TOLERANCE = 2e-3  # relative; float16 rounds to half of this


def is_dropout(kind: str) -> bool:
    return kind.startswith(("Dropout", "AlphaDropout", "FeatureAlphaDropout"))


class Probes:
    """Runs leaf modules on those inputs. It keeps their bundles, whose files would otherwise be deleted."""

    def __init__(self, side: ModelSide, snapshot: Snapshot) -> None:
        self.side, self.snapshot, self.modules = side, snapshot, snapshot.reference.single.layout.modules
        self.bundles: list[Bundle] = []

    def faults(self, paths: frozenset[str]) -> Iterator[Fault]:
        for path, call in self.snapshot.first_calls(paths).items():
            if len(call.inputs) == 1 and can_be_isolated(call) and not self.snapshot.children_of(call):
                probe = self._dropout if is_dropout(self.modules[path].kind) else self._epsilon
                yield from filter(None, [probe(call)])

    def _with_input(self, call: ModuleCall, values: Values) -> ModuleCall:
        [(place, leaf)] = call.inputs.items()
        other = replace(leaf, shape=values.shape)
        self.bundles.append(Bundle(self.side.folder, {leaf.name: values}))
        args, kwargs = map_leaves(
            lambda item: other if isinstance(item, Leaf) else item, (call.args, call.kwargs)
        )
        return replace(call, bundle=self.bundles[-1].path, args=args, kwargs=kwargs, inputs={place: other})

    def _dropout(self, call: ModuleCall) -> Fault | None:
        """The input is shaped so that dropout of elements and dropout of channels both make `_DRAWS` draws."""
        [leaf] = call.inputs.values()
        width = math.isqrt(_DRAWS)
        shape = (width, width, *[1] * (len(leaf.shape) - 2)) if len(leaf.shape) > 1 else (_DRAWS,)
        probe = self._with_input(call, np.ones(shape, "float32"))
        training = {**self.snapshot.training, call.path: True}
        snapshot = replace(self.snapshot, training=training, forced_to_eval=frozenset())
        right, answer = (
            snapshot.run(side, IsolatedPass(probe)) for side in (snapshot.reference.single, self.side)
        )
        if not right.outcome.ok or len(call.outputs) != 1:
            return None
        if not answer.outcome.ok:
            return failure(call.path, "forward", snapshot, probe, answer.reply)
        [output] = call.outputs.values()
        (share, scale), expected = (_drops(given.values[output.name]) for given in (answer, right))
        scales_alike = math.isclose(scale, expected[1], rel_tol=SCALE_TOLERANCE)
        if scales_alike and abs(share - expected[0]) <= SHARE_TOLERANCE:
            return None
        message = (
            f"it drops {share:.0%} of its input and scales the rest by {scale:.4g}, "
            f"where PyTorch's drops {expected[0]:.0%} and scales by {expected[1]:.4g}"
        )
        return Fault(call.path, "forward", snapshot, probe, "differ", "value", message, drops=expected)

    def _epsilon(self, call: ModuleCall) -> Fault | None:
        """An epsilon matters only where the input's variance is about as small, so the input is scaled down to that."""
        settings = self.modules[call.path].settings
        own = self.side.layout.modules[self.side.binding.modules[call.path]].settings
        name = next((name for name in settings if "eps" in name and type(settings[name]) is float), None)
        if name is None or settings[name] <= 0 or own.get(name) == settings[name]:
            return None
        [leaf] = call.inputs.values()
        values = self.snapshot.recording[1][leaf.name]
        if values.dtype != "float32" or not values.size or not 0 < values.std() < math.inf:
            return None
        probe = self._with_input(call, values * np.float32(math.sqrt(settings[name]) / values.std()))
        if not (fault := isolated_fault(self.side, self.snapshot, probe, "forward")):
            return None
        facts = fault.facts | {"raised_in": "probe"} if fault.facts else fault.facts
        return replace(fault, message=f"on a small input, {fault.message}", facts=facts)


def _drops(values: Values) -> tuple[float, float]:
    """The share of elements that are not kept, and the value of those that are."""
    return float(np.mean(values < values.max())), float(values.max())
