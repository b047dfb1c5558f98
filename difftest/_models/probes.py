"""Inputs of our own, for two settings that a model's inputs do not show: a rate of dropout, and an epsilon."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest._data.arrays import Values
from difftest._data.trees import map_leaves
from difftest._models.faults import Fault, failure
from difftest._models.narrowing import fault_alone
from difftest._models.scenes import Scene
from difftest._models.sides import Alone, Bundle, ModelSide
from difftest._models.worker.program import stands_alone
from difftest._models.worker.records import Leaf, Visit

_DRAWS = 2**16
SHARE_TOLERANCE = 6 * math.sqrt(2 * 0.25 / _DRAWS)  # six standard deviations of the difference of two shares
SCALE_TOLERANCE = 2e-3  # relative; float16 rounds to half of this


def is_dropout(kind: str) -> bool:
    return kind.startswith(("Dropout", "AlphaDropout", "FeatureAlphaDropout"))


class Probes:
    """It keeps the bundles of the visits that it makes."""

    def __init__(self, side: ModelSide, scene: Scene) -> None:
        self.side, self.scene, self.modules = side, scene, scene.reference.single.layout.modules
        self.bundles: list[Bundle] = []

    def faults(self, paths: frozenset[str]) -> Iterator[Fault]:
        first_visits = {
            visit.path: visit for visit in reversed(self.scene.visits.values()) if visit.path in paths
        }
        for path, visit in first_visits.items():
            if len(visit.inputs) == 1 and stands_alone(visit) and not self.scene.calls_of(visit):
                probe = self._dropout if is_dropout(self.modules[path].kind) else self._epsilon
                yield from filter(None, [probe(visit)])

    def _fed(self, visit: Visit, values: Values) -> Visit:
        [(place, leaf)] = visit.inputs.items()
        other = replace(leaf, shape=values.shape)
        self.bundles.append(Bundle(self.side.folder, {leaf.name: values}))
        args, kwargs = map_leaves(
            lambda each: other if isinstance(each, Leaf) else each, (visit.args, visit.kwargs)
        )
        return replace(visit, bundle=self.bundles[-1].path, args=args, kwargs=kwargs, inputs={place: other})

    def _dropout(self, visit: Visit) -> Fault | None:
        """Each element, and each channel, of this input is one draw."""
        [leaf] = visit.inputs.values()
        side = math.isqrt(_DRAWS)
        shape = (side, side, *[1] * (len(leaf.shape) - 2)) if len(leaf.shape) > 1 else (_DRAWS,)
        probe = self._fed(visit, np.ones(shape, "float32"))
        scene = replace(
            self.scene, training={**self.scene.training, visit.path: True}, in_eval_mode=frozenset()
        )
        right, answer = (each.run(Alone(probe), scene) for each in (scene.reference.single, self.side))
        if not right.outcome.ok or len(visit.outputs) != 1:
            return None
        if not answer.outcome.ok:
            return failure(visit.path, "forward", scene, probe, answer.reply)
        [output] = visit.outputs.values()
        (share, scale), expected = (_drops(each.values[output.name]) for each in (answer, right))
        if abs(share - expected[0]) <= SHARE_TOLERANCE and math.isclose(
            scale, expected[1], rel_tol=SCALE_TOLERANCE
        ):
            return None
        message = (
            f"it drops {share:.0%} of its input and scales the rest by {scale:.4g}, "
            f"where PyTorch's drops {expected[0]:.0%} and scales by {expected[1]:.4g}"
        )
        return Fault(visit.path, "forward", scene, probe, "differ", "value", message, drops=expected)

    def _epsilon(self, visit: Visit) -> Fault | None:
        """An epsilon decides the result where the input's variance is as small as it."""
        settings = self.modules[visit.path].settings
        own = self.side.layout.modules[self.side.binding.modules[visit.path]].settings
        name = next((name for name in settings if "eps" in name and type(settings[name]) is float), None)
        if name is None or settings[name] <= 0 or own.get(name) == settings[name]:
            return None
        [leaf] = visit.inputs.values()
        values = self.scene.recording[1][leaf.name]
        if values.dtype != "float32" or not values.size or not 0 < values.std() < math.inf:
            return None
        probe = self._fed(visit, values * np.float32(math.sqrt(settings[name]) / values.std()))
        fault = fault_alone(self.side, self.scene, probe, "forward")
        return fault and replace(fault, message=f"on a small input, {fault.message}")


def _drops(values: Values) -> tuple[float, float]:
    """The share of elements that are not kept, and the value of those that are."""
    return float(np.mean(values < values.max())), float(values.max())
