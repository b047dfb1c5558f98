"""`nn.functional`: convolution, pooling, normalisation, resampling and attention."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from difftest import Case, Spelling, array
from difftest.families import Call, Context, Samples
from difftest_cases._chance import fractional_maxima_2d, fractional_maxima_3d
from difftest_cases._layer_calls import combinations
from difftest_cases._opinfo import FINITE, FLOATING, STRUCTURED, Extra, drawn, given, many, moving, op

# Promises are unannotated, since they are copied into scripts.
# mypy: allow-untyped-defs, allow-untyped-calls

_F = "nn.functional."
_X = drawn(3, 4)
_IMAGES = {1: drawn(2, 2, 6), 2: drawn(1, 2, 4, 6), 3: drawn(1, 2, 4, 4, 4)}
_POOLED = Extra("nan inf noncontiguous", ("float64", "float16"))


def _maxima(out, input, rank):
    """The maxima, and what their indices pick: any of several equal elements will do."""
    if not isinstance(out, tuple):
        return (out,)
    values, indices = (x.reshape(*x.shape[:-rank], np.prod(x.shape[-rank:])) for x in (input, out[1]))
    return out[0], np.take_along_axis(values, indices.astype(int), -1)


def _maxima_1d(out, input, *_, **__):
    return _maxima(out, input, 1)


def _maxima_2d(out, input, *_, **__):
    return _maxima(out, input, 2)


def _maxima_3d(out, input, *_, **__):
    return _maxima(out, input, 3)


_MAXIMA = {1: _maxima_1d, 2: _maxima_2d, 3: _maxima_3d}


def _in_combinations(*args: Any, **options: tuple[Any, ...]) -> list[Samples]:
    """Deep samples for an op to which OpInfo passes its options by position, so that they cannot be recombined."""

    def make(context: Context) -> Iterator[Call]:
        for label, row in combinations(**options):
            yield from many(*args, id=label, **row)[0](context)

    return [make]


def _convolution(rank: int) -> Case:
    def names_padding(
        input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, *_: Any, **__: Any
    ) -> bool:
        return isinstance(padding, str)

    start = f"ops.conv{rank}d(input, weight, bias=bias, stride=stride, dilation=dilation, groups=groups"
    weight = drawn(3, 2, *[2] * rank)
    return op(
        f"{_F}conv{rank}d",
        FINITE,
        given(_IMAGES[rank], weight, drawn(3)) + given(_IMAGES[rank], weight, stride=2, padding=1),
        deep=_in_combinations(
            drawn(1, 2, *[5] * rank), weight, stride=(1, 2), padding=(0, 1), dilation=(1, 2)
        ),
        params="input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1",
        ms=[
            Spelling(f"{start}, pad_mode=padding)", names_padding),
            Spelling(
                f"{start}, pad_mode='pad', padding=padding)", lambda *a, **k: not names_padding(*a, **k)
            ),
        ],
    )


def _average_pool(rank: int) -> Case:
    """The case of `avg_poolNd`. MindSpore has no None for a stride or a divisor, and pads each side by its own number."""
    params = "input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True"
    rest = "ceil_mode=ceil_mode, count_include_pad=count_include_pad"
    if rank > 1:
        params, rest = f"{params}, divisor_override=None", f"{rest}, divisor_override=divisor_override or 0"
    divisors = {"divisor_override": (None, 2)} if rank > 1 else {}
    sides = ", ".join(f"padding[{axis}], padding[{axis}]" for axis in range(rank))

    def spelling(by_kernel: bool, by_axis: bool) -> Spelling:
        # An omitted stride stays omitted, so that MindSpore's default of 1 shows.
        def applies(
            input: Any, kernel_size: Any, stride: Any = 1, padding: Any = 0, *_: Any, **__: Any
        ) -> bool:
            return (
                stride in (None, (), []),
                isinstance(padding, (tuple, list)) and len(padding) == rank,
            ) == (by_kernel, by_axis)

        stride = "stride or kernel_size" if by_kernel else "stride"
        padding = f"({sides})" if by_axis else "padding"
        return Spelling(
            f"ops.avg_pool{rank}d(input, kernel_size, stride={stride}, padding={padding}, {rest})", applies
        )

    return op(
        f"{_F}avg_pool{rank}d",
        FLOATING,
        given(_IMAGES[rank], 2, 2) + given(_IMAGES[rank], 2),
        deep=_in_combinations(
            drawn(1, 2, *[6] * rank),
            3,
            2,
            ceil_mode=(False, True),
            count_include_pad=(True, False),
            padding=(0, 1),
            **divisors,
        ),
        params=params,
        defaults={"stride": None},
        ms=[spelling(by_kernel, by_axis) for by_kernel in (False, True) for by_axis in (False, True)],
    )


def _max_pool(rank: int, **options: Any) -> Case:
    own = given(_IMAGES[rank], 2) + given(_IMAGES[rank], 2, 1, return_indices=True)
    return op(
        f"{_F}max_pool{rank}d", _POOLED, own, compare="equal", promise=_MAXIMA[rank], ties=True, **options
    )


def _upsample(mode: str, options: str) -> Case:
    """The case of `upsample_MODE`, an older name for `interpolate`."""
    call = f"interpolate(input, size, scale_factor, {mode!r}{options})"
    return op(
        f"{_F}upsample_{mode}",
        FINITE,
        given(_IMAGES[2], (5, 8)),
        params="input, size=None, scale_factor=None",
        ms=f"ops.{call}",
        mint=f"mint.nn.functional.{call}",
    )


convolutions = [
    *map(_convolution, _IMAGES),
    *(
        op(f"{_F}conv_transpose{rank}d", FINITE, given(x, drawn(2, 3, *[2] * rank)))
        for rank, x in _IMAGES.items()
    ),
    op(_F + "linear", FLOATING, given(_X, drawn(2, 4), drawn(2)), ms="ops.dense"),
    op(_F + "bilinear", FINITE, given(_X, drawn(3, 2), drawn(2, 4, 2), drawn(2)), ms="ops.bidense"),
    moving(_F + "unfold", given(_IMAGES[2], 2)),
    op(
        _F + "fold",
        FINITE,
        given(drawn(1, 8, 6), (3, 4), 2) + given(drawn(1, 4, 4), (4, 4), 2, stride=2),
        opinfo="",
        params="input, output_size, kernel_size, dilation=1, padding=0, stride=1",
        ms="ops.fold(input, Tensor(output_size, ms.int32), kernel_size, dilation, padding, stride)",
    ),
]

pooling = [
    *map(_average_pool, _IMAGES),
    _max_pool(1),
    _max_pool(
        2,
        params="input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, "
        "return_indices=False",
        ms="ops.max_pool2d(input, kernel_size, stride=stride, padding=padding, dilation=dilation, "
        "ceil_mode=ceil_mode, return_indices=return_indices)",
    ),
    _max_pool(3),
    *(
        op(f"{_F}adaptive_avg_pool{rank}d", FLOATING, given(x, 2) + given(x, 3))
        for rank, x in _IMAGES.items()
    ),
    *(
        op(
            f"{_F}adaptive_max_pool{rank}d",
            _POOLED,
            given(x, 2) + given(x, 3),
            compare="equal",
            promise=_MAXIMA[rank],
            ties=True,
        )
        for rank, x in _IMAGES.items()
    ),
    # Overlapping windows repeat an index, and the values written there must stay equal.
    *(
        op(f"{_F}max_unpool{rank}d", STRUCTURED, opinfo=".grad", compare="exact", conventional_grad=True)
        for rank in _IMAGES
    ),
    *(
        op(
            f"{_F}fractional_max_pool{rank}d",
            None,
            more=many(
                _IMAGES[rank],
                2,
                2,
                _random_samples=array([[[0.3, 0.8, 0.5][:rank]] * 2], constant=True),
                id="placed",
            ),
            compare="equal",
            ties=True,
            random=lambda *_, _random_samples=None, **__: _random_samples is None,
            promise=promise,
        )
        for rank, promise in ((2, fractional_maxima_2d), (3, fractional_maxima_3d))
    ),
    *(
        op(
            f"{_F}lp_pool{rank}d",
            FINITE,
            given(_IMAGES[rank], 2, 2) + given(_IMAGES[rank], 2.0, 3, 1),
            opinfo="",
        )
        for rank in (1, 2)
    ),
]

_FIRST_AXIS = "input.ndim - len(normalized_shape)"
_RUNNING = (array([0.5, -0.25], constant=True), array([1.5, 0.75], constant=True))
normalisation = [
    op(
        _F + "batch_norm",
        FLOATING,
        given(_IMAGES[2], *_RUNNING, drawn(2), drawn(2)),
        params="input, running_mean, running_var, weight=None, bias=None, training=False, "
        "momentum=0.1, eps=1e-5",
        ms="ops.batch_norm(input, running_mean, running_var, weight, bias, training=training, "
        "momentum=momentum, eps=eps)",
    ),
    op(_F + "instance_norm", FLOATING, given(_IMAGES[2])),
    op(_F + "group_norm", FLOATING, given(drawn(2, 4, 3), 2, drawn(4), drawn(4))),
    op(
        _F + "layer_norm",
        FLOATING,
        given(_X, (4,), drawn(4), drawn(4)),
        params="input, normalized_shape, weight=None, bias=None, eps=1e-5",
        # The function has no CPU kernel, so the primitive comes first.
        ms=[
            Spelling(
                f"ops.LayerNorm({_FIRST_AXIS}, {_FIRST_AXIS}, eps)(input, weight, bias)[0]",
                lambda input, normalized_shape, weight, bias, eps=0: weight is not None and bias is not None,
            ),
            "ops.layer_norm",
        ],
    ),
    # `ops.rms_norm` takes no shape and returns its statistics too; `ops.lrn` is another formula.
    op(_F + "rms_norm", FLOATING, given(_X, (4,), drawn(4)), ms=None),
    op(_F + "local_response_norm", FINITE, given(drawn(1, 4, 2, 2), 3, alpha=0.5)),
    op(_F + "normalize", FLOATING, given(_X)),
    op(_F + "cosine_similarity", FLOATING, given(_X, _X)),
    op(_F + "pairwise_distance", FLOATING, given(_X, _X)),
    op(_F + "pdist", FINITE, given(_X)),
]

_GRID = drawn(1, 2, 3, 2, domain=(-1.2, 1.2))
resampling = [
    op(_F + "interpolate", FINITE, given(_IMAGES[2], (5, 8)), opinfo=".nearest .nearest-exact .area"),
    op(
        _F + "interpolate:smooth",
        FINITE,
        given(_IMAGES[2], (5, 8), mode="bilinear"),
        opinfo=".linear .bilinear .trilinear .bicubic",
    ),
    op(
        _F + "upsample",
        FINITE,
        given(_IMAGES[2], (5, 8)) + given(_IMAGES[2], (5, 8), mode="bilinear"),
        opinfo="",
    ),
    _upsample("nearest", ""),
    _upsample("bilinear", ", align_corners=True"),
    op(_F + "grid_sample", STRUCTURED, given(_IMAGES[2], _GRID, align_corners=False)),
    op(
        _F + "affine_grid",
        FINITE,
        given(drawn(1, 2, 3), (1, 1, 3, 4), False) + given(drawn(1, 3, 4), (1, 1, 2, 2, 3), True),
        opinfo="",
    ),
]

gating = [
    op("log_softmax", FLOATING, given(_X, 1), opinfo=". .with_dtype"),
    op(_F + "log_softmax", FLOATING, given(_X, 1)),
    op(_F + "softmax", FLOATING, given(_X, 1)),
    op(_F + "softmin", FLOATING, given(_X, 1), opinfo=". .with_dtype"),
    op(_F + "glu", FLOATING, given(_X)),
    op(_F + "prelu", FLOATING, given(_X, drawn(4))),
]

attention = op(
    _F + "scaled_dot_product_attention",
    FINITE,
    given(drawn(1, 2, 3, 4), drawn(1, 2, 5, 4), drawn(1, 2, 5, 4)),
    keep=lambda call: not call.kwargs.get("dropout_p"),
)
