"""The loss functions of `nn.functional`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from difftest import Case, array
from difftest.families import Samples
from difftest_cases._opinfo import FINITE, FLOATING, STRUCTURED, Extra, drawn, given, op

_X = drawn(3, 4)
_CHANCES = drawn(3, 4, domain=(0, 1))
_CLASSES = array([1, 3, 0], "int64")
_SIGNS = array([1, -1, 1], constant=True)
_LABELS = array([[1, 0, 0, 1], [0, 1, 0, 0], [1, 1, 0, 1]], constant=True)
_MANY_SIGNS = array(_LABELS.values * 2 - 1, constant=True)
_OLD = "size_average=None, reduce=None"
_MEAN = "reduction='mean'"


def _loss(
    name: str, extra: Extra | None, own: Sequence[Samples], params: str, lacks: str = "", **options: Any
) -> Case:
    """A loss function's case. MindSpore has no `size_average` and `reduce`, so the other options go by keyword."""
    absent = {"size_average", "reduce", *lacks.split()}
    parts = [part.partition("=") for part in params.split(", ")]
    arguments = [
        f"{param}={param}" if optional else param for param, optional, _ in parts if param not in absent
    ]
    spelling = f"ops.{name}({', '.join(arguments)})"
    return op(f"nn.functional.{name}", extra, own, params=params, ms=spelling, **options)


regression = [
    _loss("l1_loss", FLOATING, given(_X, _X), f"input, target, {_OLD}, {_MEAN}"),
    _loss("mse_loss", FLOATING, given(_X, _X), f"input, target, {_OLD}, {_MEAN}"),
    _loss("huber_loss", FLOATING, given(_X, _X), f"input, target, {_MEAN}, delta=1.0"),
    _loss(
        "smooth_l1_loss",
        FLOATING,
        given(_X, _X, reduction="sum") + given(_X, _X),
        f"input, target, {_OLD}, {_MEAN}, beta=1.0",
        defaults={"reduction": "mean"},
    ),
    _loss(
        "gaussian_nll_loss",
        FINITE,
        given(_X, _X, drawn(3, 4, domain=(0.5, 3))),
        f"input, target, var, full=False, eps=1e-6, {_MEAN}",
    ),
    op(
        "nn.functional.poisson_nll_loss",
        FINITE,
        given(_X, drawn(3, 4, domain=(0, 4))),
        params=f"input, target, log_input=True, full=False, size_average=None, eps=1e-8, reduce=None, {_MEAN}",
        ms="nn.PoissonNLLLoss(log_input, full, eps, reduction)(input, target)",
    ),
]

_WEIGHTED = f"input, target, weight=None, {_OLD}, {_MEAN}"
_IGNORING = f"input, target, weight=None, size_average=None, ignore_index=-100, reduce=None, {_MEAN}"
classification = [
    _loss(
        "cross_entropy",
        FLOATING,
        given(_X, _CLASSES) + given(_X, _CLASSES, ignore_index=3) + given(_X, _CLASSES, label_smoothing=0.1),
        f"{_IGNORING}, label_smoothing=0.0",
    ),
    _loss("nll_loss", FLOATING, given(_X, _CLASSES), _IGNORING),
    _loss("binary_cross_entropy", FINITE, given(_CHANCES, _LABELS), _WEIGHTED),
    _loss("binary_cross_entropy_with_logits", FLOATING, given(_X, _LABELS), f"{_WEIGHTED}, pos_weight=None"),
    _loss(
        "kl_div",
        FINITE,
        given(_X, _CHANCES, reduction="batchmean") + given(_X, _CHANCES),
        f"input, target, {_OLD}, {_MEAN}, log_target=False",
        lacks="log_target",
    ),
    _loss("soft_margin_loss", FLOATING, given(_X, _MANY_SIGNS), f"input, target, {_OLD}, {_MEAN}"),
    _loss("multilabel_soft_margin_loss", FLOATING, given(_X, _LABELS), _WEIGHTED),
]

margins = [
    _loss(
        "multi_margin_loss",
        FINITE,
        given(_X, _CLASSES),
        f"input, target, p=1, margin=1.0, weight=None, {_OLD}, {_MEAN}",
    ),
    op(
        "nn.functional.multilabel_margin_loss",
        FINITE,
        params=f"input, target, {_OLD}, {_MEAN}",
        # MindSpore takes the classes as int32 only.
        ms="ops.multilabel_margin_loss(input, target.int(), reduction=reduction)",
        longest=256,  # It compares every class with every other.
    ),
    _loss(
        "hinge_embedding_loss",
        FLOATING,
        given(_X, _MANY_SIGNS),
        f"input, target, margin=1.0, {_OLD}, {_MEAN}",
        # It is defined for targets of 1 and -1 only.
        keep=lambda call: call.edge == "invalid" or (abs(call.args[1].values) == 1).all(),
    ),
    _loss(
        "cosine_embedding_loss",
        FLOATING,
        given(_X, _X, _SIGNS),
        f"input1, input2, target, margin=0.0, {_OLD}, {_MEAN}",
    ),
    _loss(
        "margin_ranking_loss",
        FLOATING,
        given(drawn(3), drawn(3), _SIGNS),
        f"input1, input2, target, margin=0.0, {_OLD}, {_MEAN}",
    ),
    _loss(
        "triplet_margin_loss",
        FINITE,
        given(_X, _X, _X),
        f"anchor, positive, negative, margin=1.0, p=2.0, eps=1e-6, swap=False, {_OLD}, {_MEAN}",
    ),
    op("nn.functional.triplet_margin_with_distance_loss", FINITE, given(_X, _X, _X)),
]

# PyTorch returns the gradient for the scores before their softmax, so gradients are not comparable.
_SCORES = np.sin(np.arange(40.0)).reshape(5, 2, 4)
_LOG_CHANCES = array(_SCORES - np.log(np.exp(_SCORES).sum(-1, keepdims=True)))
_LENGTHS = (array([5, 4], "int64"), array([2, 2], "int64"))
_ALIGNED = (_LOG_CHANCES, array([[1, 2], [3, 3]], "int64"), *_LENGTHS)
ctc = op(
    "nn.functional.ctc_loss",
    STRUCTURED,
    given(*_ALIGNED) + given(*_ALIGNED, reduction="none"),
    grad=False,
    params=f"log_probs, targets, input_lengths, target_lengths, blank=0, {_MEAN}, zero_infinity=False",
    # MindSpore returns the table of forward variables beside the loss.
    ms="ops.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity)[0]",
)
