"""`nn` layers that have no weights: activations, padding, and those that resize or rearrange."""

from __future__ import annotations

from typing import Any

from difftest import Case, array
from difftest_cases._layer_calls import Drawn, Setup, layer, x

# Past 6 and below -3, where the last of these activations bend.
_WIDE = Drawn((3, 6), (-8, 8))


def _layer(name: str, given: Any, *inits: tuple[Any, ...], **options: Any) -> Case:
    """A case with a call for each tuple of the constructor's arguments."""
    inputs = given if isinstance(given, tuple) else (given,)
    setups = (
        Setup(f"init-{number}" if init else "defaults", init, inputs) for number, init in enumerate(inits)
    )
    return layer(name, *setups, **options)


activations = [
    *(
        _layer(name, _WIDE, ())
        for name in [
            "ReLU",
            "ReLU6",
            "SELU",
            "SiLU",
            "Sigmoid",
            "LogSigmoid",
            "Tanh",
            "Mish",
            "Hardsigmoid",
            "Hardswish",
        ]
    ),
    _layer("ELU", _WIDE, (), (0.5,)),
    _layer("Hardshrink", _WIDE, (), (2.0,)),
    _layer("Softshrink", _WIDE, (), (2.0,)),
    _layer("Hardtanh", _WIDE, (), (-2.0, 3.0)),
    _layer("Threshold", _WIDE, (0.5, -2.0)),
    _layer("Softmax", x(2, 3, 4), (-1,), (1,)),
    _layer("LogSoftmax", x(2, 3, 4), (-1,), (1,)),
    _layer("GLU", x(2, 4, 6), (), (1,)),
]


def _padding(kind: str, rank: int) -> Case:
    name, value = f"{kind}Pad{rank}d", (1.5,) * (kind == "Constant")
    sides = (1, 2, 0, 1, 2, 1)[: 2 * rank]
    ms = None if (kind, rank) in (("Zero", 1), ("Zero", 3)) else f"nn.{name}"
    return _layer(name, x(2, 2, *(3, 4, 3)[:rank]), (sides, *value), (1, *value), compare="exact", ms=ms)


paddings = [
    _padding(kind, rank) for kind in ("Constant", "Zero", "Reflection", "Replication") for rank in (1, 2, 3)
]

_IMAGE = x(2, 2, 3, 4)
# The position of one element in each window of 2 by 2, on a plane of 4 by 4.
_MAXIMA = array([[[[5, 2], [12, 15]]]], "int64")

reshapings = [
    _layer("Identity", x(2, 3), (), compare="exact"),
    _layer("Flatten", _IMAGE, (), (0, 2), compare="exact", sharing="unspecified"),
    _layer("PixelShuffle", x(2, 8, 2, 3), (2,), compare="exact"),
    _layer("AdaptiveAvgPool3d", x(2, 2, 4, 5, 3), ((2, 3, 1),), (1,)),
    _layer("MaxUnpool2d", (x(1, 1, 2, 2), _MAXIMA), (2, 2), (2,), ms="nn.MaxUnpool2d"),
    # MindSpore's `nn.Unfold` is TensorFlow's op, with other arguments and another result.
    _layer("Unfold", _IMAGE, (2,), ((2, 3), 1, 1, 2), compare="exact"),
    _layer("Fold", x(2, 8, 6), ((3, 4), 2), ((4, 6), 2, 1, 0, 2)),
    _layer(
        "Upsample",
        _IMAGE,
        ((5, 6),),
        (None, 2.0),
        ((5, 6), None, "bilinear", False),
        ((5, 6), None, "bilinear", True),
        ms="nn.Upsample",
    ),
    _layer("UpsamplingNearest2d", _IMAGE, ((5, 6),), (None, 2.0)),
    _layer("UpsamplingBilinear2d", _IMAGE, ((5, 6),), (None, 2.0)),
]
