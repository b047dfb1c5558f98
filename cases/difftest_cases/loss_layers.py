"""Losses as `nn` layers."""

from __future__ import annotations

from typing import Any

from difftest import Case, array
from difftest_cases._layer_calls import Drawn, Setup, layer, x

_PAIR = (x(3, 4), x(3, 4))
_CHANCES = Drawn((3, 4), (0.05, 0.95), constant=True)
_LOGARITHMS = Drawn((3, 4), (-3, -0.1))
_CLASSES = array([2, 0, 3], "int64")


def _loss(name: str, inputs: tuple[Any, ...], *variants: dict[str, Any], **options: Any) -> Case:
    """A loss layer's case, in each reduction. Options go by keyword, since MindSpore has them in another order."""
    chosen = [*({"reduction": reduction} for reduction in ("mean", "sum", "none")), {}, *variants]
    setups = [
        Setup(
            "-".join(f"{key}-{value}" for key, value in keywords.items()) or "defaults",
            (),
            inputs,
            options=keywords,
        )
        for keywords in chosen
    ]
    return layer(name, *setups, ms=f"nn.{name.partition(':')[0]}", **options)


losses = [
    _loss("MSELoss", _PAIR),
    _loss("L1Loss", _PAIR),
    _loss("HuberLoss", _PAIR, {"delta": 0.5}),
    _loss("SmoothL1Loss", _PAIR, {"beta": 0.5, "reduction": "mean"}, defaults={"reduction": "mean"}),
    _loss("CrossEntropyLoss", (x(3, 4), _CLASSES), {"ignore_index": 0}, {"label_smoothing": 0.1}),
    _loss("NLLLoss", (_LOGARITHMS, _CLASSES), {"ignore_index": 0}),
    _loss("BCELoss", (Drawn((3, 4), (0.05, 0.95)), _CHANCES)),
    _loss("BCEWithLogitsLoss", (x(3, 4), _CHANCES)),
    _loss("KLDivLoss", (_LOGARITHMS, _CHANCES), {"reduction": "batchmean"}),
    _loss("SoftMarginLoss", (x(2, 2), array([[1, -1], [-1, 1]], constant=True))),
    _loss("CosineEmbeddingLoss", (*_PAIR, array([1, -1, -1], "int64")), {"margin": 0.25}),
    _loss("CrossEntropyLoss:probabilities", (x(3, 4), _CHANCES), {"label_smoothing": 0.1}),
]
