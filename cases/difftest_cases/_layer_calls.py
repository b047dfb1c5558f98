"""Calls of `nn` layers: how one is constructed, the state that is copied into it, and its inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import nan
from typing import Any

import numpy as np

from difftest import Case, array
from difftest.families import REALS, Call, Context, covering, draw

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Drawn:
    """A floating input, drawn in the call's dtype."""

    shape: tuple[int, ...]
    domain: tuple[float, float] = REALS
    constant: bool = False


@dataclass(frozen=True)
class Setup:
    """`state` has the shape of each parameter and running statistic, by PyTorch's name."""

    id: str
    init: tuple[Any, ...]
    inputs: tuple[Any, ...]
    state: Shapes = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    edge: str = ""
    training: bool = True


def x(*shape: int) -> Drawn:
    return Drawn(shape)


def combinations(**options: tuple[Any, ...]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Rows in which every three options meet in all their values, each with a label."""
    for row in covering(options, 3):
        yield "options-" + "".join(str(options[name].index(value)) for name, value in row.items()), row


def layer(name: str, *setups: Setup, deep: Callable[[], Iterable[Setup]] = tuple, **options: Any) -> Case:
    """A case with a call for each setup.

    The first also comes in eval mode, in other dtypes and with edge inputs. One with running statistics
    always comes in both modes. `deep` makes the setups of further deep samples.
    """

    def make(context: Context) -> Iterator[Call]:
        for setup in setups:
            yield _call(context, setup)
            if setup is setups[0] or "running_mean" in setup.state:
                yield _call(context, replace(setup, training=False))
        for dtype in ("float64", "float16"):
            yield _call(context, setups[0], dtype)
        yield from _edges(_call(context, setups[0]))

    def deeper(context: Context) -> Iterator[Call]:
        return (_call(context, setup) for setup in deep())

    return Case(f"nn.{name}", make, quick=False, deep=[deeper], **options)


def _call(context: Context, setup: Setup, dtype: str = "float32") -> Call:
    def made(given: Any, *place: object) -> Any:
        if isinstance(given, tuple):
            return tuple(made(item, *place, index) for index, item in enumerate(given))
        if not isinstance(given, Drawn):
            return given
        drawn = draw(context.rng(setup.id, *place), given.shape, dtype, given.domain)
        return replace(drawn, constant=given.constant)

    state = {
        name: made(
            Drawn(shape, (0.5, 2) if name == "running_var" else (-1, 1), name.startswith("running_")), name
        )
        for name, shape in setup.state.items()
    }
    kwargs = {"init": setup.init, "options": dict(setup.options), "state": state, "training": setup.training}
    label = setup.id if setup.training else f"{setup.id}-eval"
    return Call(label, context.op, made(setup.inputs), kwargs, setup.edge)


def _edges(call: Call) -> Iterator[Call]:
    first, *rest = call.args
    if first.dtype != "float32":
        return
    with_nan = first.values.copy()
    with_nan.flat[with_nan.size // 2] = nan
    for label, edge, changed in (
        ("nan", "nan", array(with_nan)),
        ("transposed", "noncontiguous", replace(first, layout="transposed")),
        # On inputs this small, a normalisation's epsilon decides the result.
        ("tiny", "tiny", array(first.values * np.float32(1e-3))),
    ):
        yield replace(call, id=f"{call.id}-{label}", args=(changed, *rest), edge=edge)
