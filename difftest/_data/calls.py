"""A call: an op, by its PyTorch name, and its arguments."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from difftest._data.arrays import Array
from difftest._data.trees import arrays_in, map_arrays


@dataclass(frozen=True)
class Vmap:
    """`in_axes` has an entry for each array of the call; None leaves that array unmapped."""

    in_axes: tuple[int | None, ...]
    out_axes: int | tuple[int, ...] = 0


@dataclass(frozen=True)
class Dynamic:
    """One compilation for `shapes`, run on the call's arrays and then on each set in `then`.

    None in a shape is an unknown dimension, and None for a shape is an unknown rank.
    """

    shapes: tuple[tuple[int | None, ...] | None, ...]
    then: tuple[tuple[Array, ...], ...] = ()


@dataclass(frozen=True)
class Call:
    id: str
    op: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    edge: str = ""  # what is unusual about the input; empty for an ordinary one
    case: str = ""  # the case that spells it, where that is not the op's own
    spelling: str = ""  # which of the case's spellings to run, where not the first
    vmap: Vmap | None = None
    dynamic: Dynamic | None = None
    meta: Any = None

    @cached_property
    def arrays(self) -> list[Array]:
        return arrays_in((self.args, self.kwargs))

    @cached_property
    def digest(self) -> bytes:
        """Changes with anything that changes the call's source or inputs. Its repr tells 1 from 1.0 and True."""
        rounds = self.dynamic and (self.dynamic.shapes, self.dynamic.then)
        content = (self.id, self.op, self.case, self.args, self.kwargs, self.vmap, rounds)
        return hashlib.sha256(repr(map_arrays(lambda each: each.digest, content)).encode()).digest()

    @property
    def is_plain(self) -> bool:
        return not self.vmap and not self.dynamic

    @property
    def dtype(self) -> str:
        """The dtype that names the call: its first array's, unless that is a mask for the others."""
        dtypes = [each.dtype for each in self.arrays]
        return next((dtype for dtype in dtypes if dtype != "bool"), dtypes[0] if dtypes else "")

    @property
    def size(self) -> int:
        return sum(each.size for each in self.arrays)

    def with_arrays(self, arrays: Iterable[Array]) -> Call:
        supply = iter(arrays)
        args, kwargs = map_arrays(lambda _: next(supply), (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)

    def parts(self) -> list[Call]:
        """The plain calls that it stands for: one for each member of a vmap's batch, or each dynamic round."""
        plain = self if self.is_plain else replace(self, vmap=None, dynamic=None)
        if self.dynamic:
            return [plain, *(plain.with_arrays(arrays) for arrays in self.dynamic.then)]
        if not self.vmap:
            return [plain]
        pairs = list(zip(self.arrays, self.vmap.in_axes))
        size = next(each.shape[axis] for each, axis in pairs if axis is not None)
        return [
            plain.with_arrays(
                each if axis is None else each.holding(each.values.take(index, axis)) for each, axis in pairs
            )
            for index in range(size)
        ]


def is_layer(op: str) -> bool:
    """A layer's call passes `init`, `options`, `state` and `training` as its keywords."""
    return op.startswith("nn.") and op[3:4].isupper()


def is_optimizer(op: str) -> bool:
    """An optimizer's call passes a list of parameters, and a list of their gradients for each step."""
    return op.startswith("optim.")


def statistics(call: Call) -> list[str]:
    """The names in a layer's state that it may update, and that are therefore among its outputs."""
    state = call.kwargs.get("state", {}) if is_layer(call.op) else {}
    return [
        name
        for name, each in state.items()
        if each.constant and not re.search("weight|bias", name.rpartition(".")[2])
    ]


def is_in_place(op: str) -> bool:
    name = op.rpartition(".")[2]
    if name.startswith("__"):
        return name == "__setitem__" or (name.startswith("__i") and name != "__invert__")
    return name.endswith("_")
