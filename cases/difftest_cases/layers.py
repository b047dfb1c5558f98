"""`nn` layers with copied weights: linear, convolution, normalisation, pooling, embedding and activations.

A spelling constructs the layer. A keyword that the call omits stays out, so MindSpore's default shows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from difftest import Case, Spelling, array
from difftest_cases import _chance as chance
from difftest_cases._layer_calls import Drawn, Setup, Shapes, combinations, layer, x


def _affine(*weight: int, bias: int | None = None) -> Shapes:
    return {"weight": weight, "bias": (bias or weight[0],)}


def _given(params: str, accepts: Callable[[dict[str, Any]], object]) -> Callable[..., object]:
    """A spelling's condition on the constructor's arguments, by name."""
    names = [param.partition("=")[0] for param in params.split(", ")]
    return lambda *_, init=(), options=None, **__: accepts(
        {**dict(zip(names, init, strict=False)), **(options or {})}
    )


linear = layer(
    "Linear",
    Setup("batch", (4, 3), (x(2, 4),), _affine(3, 4)),
    Setup("sequence", (4, 3), (x(2, 5, 4),), _affine(3, 4)),
    Setup("vector", (4, 3), (x(4),), _affine(3, 4)),
    Setup("no-bias", (4, 3), (x(2, 4),), {"weight": (3, 4)}, {"bias": False}),
    Setup("empty", (4, 3), (x(0, 4),), _affine(3, 4), edge="empty"),
    Setup("wrong-width", (4, 3), (x(2, 5),), _affine(3, 4), edge="invalid"),
    params="in_features, out_features, bias=True",
    ms="nn.Dense(in_features, out_features, has_bias=bias)",
)
bilinear = layer(
    "Bilinear",
    Setup("batch", (3, 4, 2), (x(5, 3), x(5, 4)), _affine(2, 3, 4)),
    Setup("no-bias", (3, 4, 2), (x(2, 5, 3), x(2, 5, 4)), {"weight": (2, 3, 4)}, {"bias": False}),
    params="in1_features, in2_features, out_features, bias=True",
    ms="nn.BiDense(in1_features, in2_features, out_features, has_bias=bias)",
)


def _convolution(rank: int, transposed: bool) -> Case:
    def setup(
        label: str, kernel: int = 3, batch: tuple[int, ...] = (2,), edge: str = "", **options: Any
    ) -> Setup:
        groups = options.get("groups", 1)
        weight = (*((2, 4 // groups) if transposed else (4, 2 // groups)), *[kernel] * rank)
        state = _affine(*weight, bias=4) if options.get("bias", True) else {"weight": weight}
        return Setup(label, (2, 4, kernel), (x(*batch, 2, *(5, 6, 5)[:rank]),), state, options, edge)

    plain: dict[str, Any] = {"padding": 0, "bias": True}
    setups = [
        setup("padded", padding=1, bias=True),
        setup("default-bias", padding=0),
        setup("default-padding", bias=True),
        setup("no-bias", padding=0, bias=False),
        setup("strided", stride=2, **plain),
        setup("dilated", 2, dilation=2, **plain),
        setup("grouped", groups=2, **plain),
        setup("unbatched", batch=(), **plain),
    ]
    arguments = "in_channels, out_channels, kernel_size, stride=stride, dilation=dilation, "
    arguments += "group=groups, has_bias=bias"
    params = "in_channels, out_channels, kernel_size, stride=1, padding=0, "
    if transposed:
        setups.append(setup("output-padding", stride=2, output_padding=1, padding=1, bias=True))
        params += "output_padding=0, groups=1, bias=True, dilation=1, padding_mode='zeros'"
        arguments += ", output_padding=output_padding" if rank > 1 else ""
    else:
        setups.append(setup("same", 2, padding="same", bias=True))
        setups.append(setup("reflected", padding=1, padding_mode="reflect", bias=True))
        params += "dilation=1, groups=1, bias=True, padding_mode='zeros'"

    def deep() -> Iterator[Setup]:
        last: dict[str, Any] = (
            {"output_padding": (0, 1)} if transposed else {"padding_mode": ("zeros", "circular")}
        )
        for label, row in combinations(
            stride=(1, 2), padding=(0, 1), dilation=(1, 2), groups=(1, 2), bias=(True, False), **last
        ):
            yield setup(label, 2, **row)
        # On 3 elements, a kernel of 2 with a dilation of 3 leaves an empty output, and with one of 4 a negative one.
        misfits = {"empty-output": {"dilation": 3}, "negative-output": {"dilation": 4}}
        for label, misfit in (
            {"empty-output": {"padding": 2}, "negative-output": {"padding": 3}} if transposed else misfits
        ).items():
            yield replace(
                setup(label, 2, edge="geometry", **{**plain, **misfit}), inputs=(x(1, 2, *[3] * rank),)
            )
        yield replace(setup("kernel-too-large", 4, edge="geometry", **plain), inputs=(x(1, 2, *[3] * rank),))
        yield replace(setup("wrong-channels", edge="geometry", **plain), inputs=(x(1, 3, *[5] * rank),))

    start = f"nn.Conv{rank}d{'Transpose' if transposed else ''}({arguments}"
    # MindSpore takes an amount of padding for each side.
    sides = ", ".join(f"padding[{axis // 2}]" for axis in range(2 * rank)) if rank > 1 else "padding[0]"

    def when(*kinds: type) -> Callable[..., object]:
        return _given(params, lambda given: isinstance(given.get("padding"), kinds))

    return layer(
        f"Conv{'Transpose' if transposed else ''}{rank}d",
        *setups,
        deep=deep,
        params=params,
        defaults=plain,
        ms=[
            Spelling(f"{start}, pad_mode='pad', padding=padding)", when(int)),
            Spelling(f"{start}, pad_mode='pad', padding=({sides}))", when(tuple, list)),
            Spelling(f"{start}, pad_mode=padding)", when(str)),
            Spelling(f"{start})", when(type(None))),
        ],
    )


convolutions = [_convolution(rank, transposed) for transposed in (False, True) for rank in (1, 2, 3)]

_SCALE = _affine(3)
_RUNNING = {"running_mean": (3,), "running_var": (3,)}
_NORM = "num_features, eps=1e-05, momentum=0.1, affine={0}, track_running_stats={0}"


def _batch_norm(rank: int) -> Case:
    batch = (x(4, 3, *(2, 3, 2)[:rank]),)
    params = _NORM.format(True)
    # MindSpore's momentum is the share of the old statistic, and PyTorch's that of the new.
    start = f"nn.BatchNorm{rank}d(num_features, eps=eps, momentum=1 - momentum, affine=affine"
    tracked = _given(params, lambda given: given.get("track_running_stats", True))
    return layer(
        f"BatchNorm{rank}d",
        Setup("batch", (3,), batch, {**_SCALE, **_RUNNING}),
        Setup("momentum", (3,), batch, {**_SCALE, **_RUNNING}, {"momentum": 0.25, "eps": 0.01}),
        Setup("not-affine", (3,), batch, _RUNNING, {"affine": False}),
        Setup("untracked", (3,), batch, _SCALE, {"track_running_stats": False}),
        *([Setup("features", (3,), (x(4, 3),), {**_SCALE, **_RUNNING})] if rank == 1 else []),
        Setup("one-value", (3,), (x(1, 3, *[1] * rank),), {**_SCALE, **_RUNNING}, edge="one-element"),
        params=params,
        ms=[
            Spelling(f"{start})", tracked),
            Spelling(
                f"{start}, use_batch_statistics=not track_running_stats)",
                lambda *args, **kwargs: not tracked(*args, **kwargs),
            ),
        ],
    )


def _instance_norm(rank: int) -> Case:
    batch = (x(2, 3, *(4, 3, 2)[:rank]),)
    return layer(
        f"InstanceNorm{rank}d",
        Setup("plain", (3,), batch),
        Setup("affine", (3,), batch, _SCALE, {"affine": True, "eps": 0.01}),
        Setup("tracked", (3,), batch, {**_SCALE, **_RUNNING}, {"affine": True, "track_running_stats": True}),
        params=_NORM.format(False),
        ms=f"nn.InstanceNorm{rank}d(num_features, eps=eps, momentum=momentum, affine=affine)",
    )


_LAYER_NORM = "normalized_shape, eps=1e-05, elementwise_affine=True, bias=True"
_ONE_AXIS = _given(_LAYER_NORM, lambda given: isinstance(given.get("normalized_shape"), int))


def _layer_norm_from(axis: int) -> Spelling:
    """The spelling for calls whose first normalised axis is this. MindSpore counts only the last axis from the end."""

    def fits(input: Any, **kwargs: Any) -> object:
        def begins_here(given: dict[str, Any]) -> bool:
            shape = given.get("normalized_shape")
            return isinstance(shape, (tuple, list)) and len(input.shape) - len(shape) == axis

        return hasattr(input, "shape") and _given(_LAYER_NORM, begins_here)(**kwargs)

    return Spelling(f"nn.LayerNorm(normalized_shape, {axis}, {axis}, epsilon=eps)", fits)


normalisations = [
    *(make(rank) for make in (_batch_norm, _instance_norm) for rank in (1, 2, 3)),
    layer(
        "LayerNorm",
        Setup("last-axis", (4,), (x(2, 3, 4),), _affine(4), {"eps": 1e-5}),
        Setup("two-axes", ((3, 4),), (x(2, 3, 4),), {"weight": (3, 4), "bias": (3, 4)}, {"eps": 0.01}),
        Setup("defaults", (4,), (Drawn((2, 4), (-0.02, 0.02)),), _affine(4)),
        Setup("not-affine", (4,), (x(2, 4),), options={"elementwise_affine": False}),
        params=_LAYER_NORM,
        defaults={"eps": 1e-5},
        ms=[
            Spelling("nn.LayerNorm((normalized_shape,), epsilon=eps)", _ONE_AXIS),
            *(_layer_norm_from(axis) for axis in range(5)),
        ],
    ),
    layer(
        "GroupNorm",
        Setup("image", (2, 4), (x(2, 4, 3, 2),), _affine(4)),
        Setup("sequence", (1, 4), (x(2, 4, 3),), _affine(4), {"eps": 0.01}),
        Setup("not-affine", (2, 4), (x(2, 4, 3, 2),), options={"affine": False}),
        ms="nn.GroupNorm",
    ),
    layer("RMSNorm", Setup("last-axis", (4,), (x(2, 3, 4),), {"weight": (4,)}, {"eps": 1e-5})),
]


def _pool(kind: str, rank: int) -> Case:
    batch = (x(2, 2, *(7, 5, 5)[:rank]),)
    more = {"dilation": 1, "return_indices": False, "ceil_mode": False}
    last = Setup("indices", (2, 2), batch, options={"return_indices": True})
    if kind == "Avg":
        more = {"ceil_mode": False, "count_include_pad": True}
        last = Setup("uncounted-padding", (3, 2, 1), batch, options={"count_include_pad": False})
    params = ", ".join(
        ["kernel_size, stride=None, padding=0", *(f"{name}={value}" for name, value in more.items())]
    )
    # MindSpore takes these options only in the mode "pad".
    padded = ", ".join(["pad_mode='pad', padding=padding", *(f"{name}={name}" for name in more)])

    def spelling(stride: str, options: str) -> Spelling:
        def fits(given: dict[str, Any]) -> bool:
            by_kernel, plain = given.get("stride", 1) is None, given.keys() <= {"kernel_size", "stride"}
            return by_kernel == (stride != "stride") and plain == (not options)

        arguments = ", ".join(filter(None, ["kernel_size", f"stride={stride}", options]))
        return Spelling(f"nn.{kind}Pool{rank}d({arguments})", _given(params, fits))

    def deep() -> Iterator[Setup]:
        own: dict[str, Any] = (
            {"count_include_pad": (True, False)}
            if kind == "Avg"
            else {"dilation": (1, 2), "return_indices": (False, True)}
        )
        for label, row in combinations(stride=(2, 3), padding=(0, 1), ceil_mode=(False, True), **own):
            yield Setup(label, (3,), batch, options=row)

    return layer(
        f"{kind}Pool{rank}d",
        Setup("overlapping", (3, 2), batch),
        Setup("defaults", (2,), batch),
        Setup("padded", (3, 2, 1), batch),
        Setup("ceiling", (2, 2), batch, options={"ceil_mode": True}),
        last,
        deep=deep,
        params=params,
        defaults={"stride": None},
        ms=[spelling(stride, options) for stride in ("stride", "kernel_size") for options in ("", padded)],
    )


pools = [_pool(kind, rank) for kind in ("Max", "Avg") for rank in (1, 2, 3)]
adaptive_pools = [
    layer(
        f"Adaptive{kind}Pool{rank}d",
        Setup("even", (2,), (x(2, 2, *(6, 4)[:rank]),)),
        Setup("uneven", (3,), (x(2, 2, *(7, 5)[:rank]),)),
        Setup("global", (1,), (x(2, 2, *(7, 5)[:rank]),)),
        ms=f"nn.Adaptive{kind}Pool{rank}d",
    )
    for kind in ("Max", "Avg")
    for rank in (1, 2)
]

_TOKENS = (array([[1, 4, 1], [0, 2, 4]], "int64"),)
_TABLE = {"weight": (5, 3)}
embeddings = [
    layer(
        "Embedding",
        Setup("repeated", (5, 3), _TOKENS, _TABLE),
        Setup("int32", (5, 3), (array([3, 0], "int32"),), _TABLE),
        Setup("padding", (5, 3), _TOKENS, _TABLE, {"padding_idx": 1}),
        Setup("out-of-range", (5, 3), (array([5], "int64"),), _TABLE, edge="invalid"),
        params="num_embeddings, embedding_dim, padding_idx=None",
        ms="nn.Embedding(num_embeddings, embedding_dim, padding_idx=padding_idx)",
        conventional_grad=True,
    ),
    layer(
        "EmbeddingBag", *(Setup(mode, (5, 3), _TOKENS, _TABLE, {"mode": mode}) for mode in ("mean", "sum"))
    ),
]

activations = [
    layer(
        "PReLU",
        Setup("channels", (3,), (x(2, 3, 4),), {"weight": (3,)}),
        Setup("shared", (), (x(2, 3),), {"weight": (1,)}),
        params="num_parameters=1, init=0.25",
        ms="nn.PReLU(channel=num_parameters, w=init)",
    ),
    layer(
        "LeakyReLU",
        Setup("slope", (0.1,), (x(2, 4),)),
        Setup("defaults", (), (x(2, 4),)),
        params="negative_slope=0.01",
        defaults={"negative_slope": 0.01},
        ms="nn.LeakyReLU(alpha=negative_slope)",
    ),
    layer(
        "Dropout",
        Setup("none", (0.0,), (x(2, 4),)),
        Setup("all", (1.0,), (x(2, 4),), edge="domain"),
        Setup("half", (0.5,), (x(2, 4),), training=False),
        Setup("many", (0.25,), (x(chance.DRAWS),)),
        params="p=0.5",
        compare="equal",
        random=lambda input, init=(), options=None, training=True, **_: (
            training and 0 < (options or {}).get("p", [*init, 0.5][0]) < 1
        ),
        promise=chance.dropout_layer,
        ms="nn.Dropout(p=p)",
    ),
    layer(
        "RReLU",
        Setup("range", (0.2, 0.6), (x(2, 4),)),
        Setup("many", (0.2, 0.6), (x(chance.DRAWS),)),
        params="lower=0.125, upper=1 / 3",
        compare="elementwise",
        random=lambda input, training=True, **_: training,
        promise=chance.random_slopes_layer,
        ms="nn.RReLU",
    ),
    layer(
        "GELU",
        Setup("exact", (), (x(2, 4),), options={"approximate": "none"}),
        Setup("tanh", (), (x(2, 4),), options={"approximate": "tanh"}),
        Setup("defaults", (), (x(2, 4),)),
        params="approximate='none'",
        defaults={"approximate": "none"},
        ms=[
            Spelling("nn.GELU(approximate=approximate == 'tanh')", _given("approximate='none'", bool)),
            Spelling("nn.GELU", _given("approximate='none'", lambda given: not given)),
        ],
    ),
]
