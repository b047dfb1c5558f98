"""Ops that reshape, reorder, split, join or pad a tensor."""

from __future__ import annotations

from difftest import Spelling
from difftest_cases._opinfo import drawn, given, moving, op

_X, _CUBE, _ROW = drawn(3, 4), drawn(2, 3, 4), drawn(4)
_PAIR = given((_X, _X))

reshaping = [
    moving("reshape", given(_X, (2, -1))),
    moving("ravel", given(_X)),
    moving(
        "flatten",
        given(_CUBE, 1) + given(_CUBE),
        params="input, start_dim=0, end_dim=-1",
        defaults={"start_dim": 0},
        ms="ops.flatten(input, start_dim=start_dim, end_dim=end_dim)",
    ),
    moving(
        "unflatten",
        given(_X, 1, (2, 2)),
        params="input, dim, sizes",
        ms=Spelling("nn.Unflatten(dim, sizes)(input)", lambda input, dim, sizes: -1 not in sizes),
    ),
    moving("squeeze", given(drawn(3, 1, 4), 1), opinfo=". .multiple"),
    moving("unsqueeze", given(_X, 1)),
    moving("atleast_1d", given(_X)),
    moving("atleast_2d", given(_ROW)),
    moving("atleast_3d", given(_X)),
    moving("broadcast_to", given(_ROW, (3, 4))),
    moving("broadcast_tensors", given(_ROW, drawn(3, 1))),
    op("broadcast_shapes", None, given((3, 1), (4,))),
    # `as_strided` reads the storage, so its result changes with the layout, and no other layout is tried.
    op("as_strided", None, given(_X, (2, 2), (1, 2)), compare="exact"),
    moving("clone", given(_X), ms="Tensor.clone"),
    moving("resolve_conj", given(_X)),
    moving("resolve_neg", given(_X)),
    op("view_as_real", None, given(drawn(3, dtype="complex64")), compare="exact"),
    op("view_as_complex", None, given(drawn(3, 2)), compare="exact"),
    op("numel", None, given(_X) + given(drawn(0, 2)) + given(drawn()), opinfo=""),
]

reordering = [
    # `ops.transpose` takes a whole permutation.
    moving("transpose", given(_CUBE, 0, 2), params="input, dim0, dim1", ms="ops.swapaxes(input, dim0, dim1)"),
    moving("swapaxes", given(_CUBE, 0, 2)),
    moving("swapdims", given(_CUBE, 0, 2)),
    moving("permute", given(_CUBE, (2, 0, 1))),
    moving("movedim", given(_CUBE, 0, 2)),
    moving("moveaxis", given(_CUBE, 0, 2)),
    moving("t", given(_X)),
    moving("adjoint", given(_CUBE), opinfo=""),
    moving("flip", given(_CUBE, (0, 2))),
    moving("fliplr", given(_X), params="input", mint="mint.flip(input, (1,))"),
    moving("flipud", given(_X), params="input", mint="mint.flip(input, (0,))"),
    moving("roll", given(_X, 1, 1)),
    moving("rot90", given(_X, 1, (0, 1)), params="input, k=1, dims=(0, 1)", ms="ops.rot90(input, k, dims)"),
    moving("nn.functional.pixel_shuffle", given(drawn(1, 4, 2, 3), 2)),
    moving("nn.functional.pixel_unshuffle", given(drawn(1, 1, 4, 6), 2)),
    moving("nn.functional.channel_shuffle", given(drawn(1, 6, 2, 2), 2)),
]

splitting = [
    moving("chunk", given(_X, 2, 1) + given(_X, 3, 1)),
    moving("split", given(_X, 3, 1), opinfo=". .list_args"),
    moving("split_with_sizes", given(_X, (1, 3), 1), ms="ops.split"),
    moving("tensor_split", given(_X, 3, 1)),
    moving("hsplit", given(_X, 2)),
    moving("vsplit", given(_X, 3)),
    moving("dsplit", given(_CUBE, 2)),
    moving("unbind", given(_X, 1)),
    moving("narrow", given(_X, 1, 1, 2)),
    moving("narrow_copy", given(_X, 1, 1, 2)),
    # `ops.select` is PyTorch's `where`.
    moving("select", given(_X, 1, 2), ms="Tensor.select"),
]

joining = [
    moving("stack", given((_X, _X), 1)),
    moving("hstack", _PAIR),
    moving("vstack", _PAIR),
    moving("dstack", _PAIR),
    moving("row_stack", _PAIR),
    moving("column_stack", _PAIR),
    moving("block_diag", given(_X, drawn(2, 2))),
    moving("tile", given(_X, (2, 1))),
    moving("repeat_interleave", given(_X, 2, 1)),
    moving("cartesian_prod", given(_ROW, drawn(2))),
    moving("combinations", given(_ROW)),
]

meshgrid = moving(
    "meshgrid",
    given(_ROW, drawn(2), indexing="ij") + given(_ROW, drawn(2)),
    opinfo=".variadic_tensors .list_of_tensors",
    params="*tensors, indexing='ij'",
    defaults={"indexing": "ij"},
    ms=Spelling(
        "ops.meshgrid(*tensors[0], indexing=indexing)", lambda tensors, **_: isinstance(tensors, list)
    ),
)

diagonals = [
    # `ops.diag` takes no offset, and makes four dimensions of a matrix.
    moving(
        "diag",
        given(_ROW) + given(_X),
        params="input, diagonal=0",
        ms=[
            Spelling("ops.diag", lambda input: len(input.shape) == 1),
            Spelling(
                "ms.numpy.diag(input, k=diagonal)",
                lambda input, *rest, **named: rest or named or len(input.shape) != 1,
            ),
        ],
    ),
    moving("diag_embed", given(_X)),
    moving("diagflat", given(_ROW)),
    moving("diagonal", given(_X)),
    moving(
        "linalg.diagonal",
        given(_CUBE),
        params="A, *, offset=0, dim1=-2, dim2=-1",
        ms="ops.diagonal(A, offset, dim1, dim2)",
    ),
    moving("tril", given(_X)),
    moving("triu", given(_X, 1)),
]

padding = [
    moving(
        "nn.functional.pad",
        given(_CUBE, (1, 2)),
        opinfo=".constant .reflect .replicate .replicate_negative .circular",
    ),
    moving(
        "constant_pad_nd",
        given(_X, (1, 2), 1.0),
        params="input, pad, value=0",
        ms="ops.pad(input, pad, 'constant', value=value)",
        mint="mint.nn.functional.pad(input, pad, 'constant', value=value)",
    ),
]
