"""A call: an op, by its PyTorch name, and its arguments. A program is a call whose op is a list of steps."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from difftest._data.arrays import Array, DType, apart
from difftest._data.trees import arrays_in, leaves, map_arrays, map_leaves

PROGRAM = "program"  # the op of every program
DEEP = "deep-"  # starts the id of a deep sample, after the name of a variant
COTANGENT_LAYOUTS = ("transposed", "sliced", "expanded")
AUTOCAST_DTYPES = ("bfloat16", "float16")
ALIAS = "="  # the op of a step that only gives a value a second name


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
class Again:
    """One compiled function, called with `value` and then with each of `then`.

    The number is an argument of the function, and stands wherever the call has one that is equal and of its type.
    """

    value: float
    then: tuple[float, ...]


@dataclass(frozen=True)
class Ref:
    """A value that the call has already: `x0` is its first array, and `v0` the result of its first step."""

    name: str

    @property
    def is_input(self) -> bool:
        return self.name.startswith("x")

    @property
    def number(self) -> int:
        return int(self.name[1:])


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
    again: Again | None = None
    # A program's arrays are its `args`. Its steps are calls that hold a `Ref` in place of each tensor.
    steps: tuple[Call, ...] = ()
    returns: tuple[Ref, ...] = ()
    cotangent_layout: str = ""  # of the cotangents in its gradient checks
    autocast: str = ""  # the dtype of an autocast region around the call, and around its compiled function
    # A compiled function is called twice, and its inputs in the layout `overlapping` overlap only the second time.
    overlaps_later: bool = False
    # Whether compiled modes take this sample of a case. With None, the plan chooses.
    compiled: bool | None = field(default=None, compare=False, repr=False)
    # A family chose its dtype from a default list, so the case's author did not ask for it.
    default_dtype: bool = field(default=False, compare=False, repr=False)

    @cached_property
    def arrays(self) -> list[Array]:
        return arrays_in((self.args, self.kwargs))

    @cached_property
    def digest(self) -> bytes:
        """Changes with anything that changes the call's source or inputs. Its repr tells 1 from 1.0 and True."""
        rounds = self.dynamic and (self.dynamic.shapes, self.dynamic.then)
        program = [step.digest for step in self.steps], self.returns
        content = (
            self.id,
            self.op,
            self.case,
            self.args,
            self.kwargs,
            self.vmap,
            rounds,
            self.again,
            program,
            *self._later_fields,
        )
        return hashlib.sha256(repr(map_arrays(lambda array: array.digest, content)).encode()).digest()

    @cached_property
    def content(self) -> str:
        """Tells the call from any other, whatever its id. Runs store it, so a later release must give the same."""
        return hashlib.sha256(repr(self._identity()).encode()).hexdigest()[:12]

    def _identity(self) -> list[Any]:
        def plain(leaf: Any) -> Any:
            if isinstance(leaf, Array):
                return [
                    leaf.dtype,
                    leaf.shape,
                    leaf.layout,
                    leaf.constant,
                    hashlib.sha256(leaf.data).hexdigest(),
                ]
            return [type(leaf).__name__, leaf.name] if isinstance(leaf, (DType, Ref)) else leaf

        forms = [form and list(vars(form).values()) for form in (self.vmap, self.dynamic, self.again)]
        given = map_leaves(plain, [self.args, sorted(self.kwargs.items()), forms, self.returns])
        return [
            self.op,
            self.case,
            given,
            [step._identity() for step in self.steps],
            *self._later_fields,
        ]

    @property
    def _later_fields(self) -> list[Any]:
        """Only those that are set, so that a call without them has the identity that earlier releases stored."""
        return [value for value in (self.cotangent_layout, self.autocast, self.overlaps_later) if value]

    @property
    def is_plain(self) -> bool:
        return not self.vmap and not self.dynamic and not self.again and not self.overlaps_later

    @property
    def refs(self) -> list[Ref]:
        return [leaf for _, leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, Ref)]

    @property
    def used(self) -> set[Ref]:
        """The values that a program returns, or that one of its steps reads."""
        return {*self.returns, *(ref for step in self.steps for ref in step.refs)}

    @property
    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The args and kwargs as the op gets them: an array that is passed twice stands in both places."""
        given = (self.args, self.kwargs)
        args, kwargs = map_leaves(lambda leaf: self.arrays[leaf.number] if type(leaf) is Ref else leaf, given)
        return args, kwargs

    @property
    def written(self) -> int | None:
        """The place among the arrays of the one that the call writes its result into, if there is one."""
        out = self.kwargs.get("out")
        if isinstance(out, Ref):
            return out.number
        if isinstance(out, Array):
            return next(index for index, array in enumerate(self.arrays) if array is out)
        return 0 if is_in_place(self.op) else None

    @property
    def dtype(self) -> str:
        """The dtype that names the call: its first array's, unless that is a mask for the others."""
        dtypes = [array.dtype for array in self.arrays]
        return next((dtype for dtype in dtypes if dtype != "bool"), dtypes[0] if dtypes else "")

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays)

    def with_arrays(self, arrays: Iterable[Array]) -> Call:
        supply = iter(arrays)
        args, kwargs = map_arrays(lambda _: next(supply), (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)

    def mapped(self, change: Callable[[Any], Any]) -> Call:
        """The call with each leaf of its arguments changed, and of its steps' arguments."""
        args, kwargs = map_leaves(change, (self.args, self.kwargs))
        return replace(
            self, args=args, kwargs=kwargs, steps=tuple(step.mapped(change) for step in self.steps)
        )

    def with_number(self, by: Any) -> Call:
        """The call with something else in place of the number that `again` changes."""
        assert self.again
        kind, value = type(self.again.value), self.again.value
        return self.mapped(lambda leaf: by if type(leaf) is kind and leaf == value else leaf)

    @property
    def lacks_its_number(self) -> bool:
        """Whether `again` changes a number that is not among the arguments."""
        return self.again is not None and self.with_number(...).digest == self.digest

    @property
    def lacks_its_overlap(self) -> bool:
        return self.overlaps_later and all(given.layout != "overlapping" for given in self.arrays)

    @property
    def once(self) -> Call:
        """The call on its own arrays, without its vmap or its further rounds."""
        if self.is_plain:
            return self
        return replace(self, vmap=None, dynamic=None, again=None, overlaps_later=False)

    def parts(self) -> list[Call]:
        """The plain calls that it stands for: one for each member of a vmap's batch, or for each round."""
        plain = self.once
        if self.overlaps_later:
            return [plain.with_arrays(map(apart, self.arrays)), plain]
        if self.again:
            return [plain, *(replace(self.with_number(number), again=None) for number in self.again.then)]
        if self.dynamic:
            return [plain, *(plain.with_arrays(arrays) for arrays in self.dynamic.then)]
        if not self.vmap:
            return [plain]
        pairs = list(zip(self.arrays, self.vmap.in_axes))
        size = next(array.shape[axis] for array, axis in pairs if axis is not None)
        return [
            plain.with_arrays(
                array if axis is None else array.holding(array.values.take(index, axis))
                for array, axis in pairs
            )
            for index in range(size)
        ]


def is_traced(meta: Any) -> bool:
    """Whether `difftest trace` wrote the call that has this `meta`."""
    has_count = isinstance(meta, dict) and type(meta.get("count")) is int and meta["count"] > 0
    return has_count and isinstance(meta.get("source"), str)


def is_layer(op: str) -> bool:
    """Whether the op is a layer. A layer's call passes `init`, `options`, `state` and `training` as its keywords."""
    return op.startswith("nn.") and op[3:4].isupper()


def is_optimizer(op: str) -> bool:
    """Whether the op is an optimizer.

    An optimizer's call passes a list of parameters, and a list of their gradients for each step.
    """
    return op.startswith("optim.") and not op.startswith("optim.lr_scheduler.")


def op_arguments(call: Call) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The args and kwargs that go to the name of the op. A layer's are those of its constructor."""
    if is_layer(call.op):
        return tuple(call.kwargs.get("init", ())), call.kwargs.get("options", {})
    return call.args, call.kwargs


def statistics(call: Call) -> list[str]:
    """The names in a layer's state that it may update, and that are therefore among its outputs."""
    state = call.kwargs.get("state", {}) if is_layer(call.op) else {}
    return [
        name
        for name, array in state.items()
        if array.constant and not re.search("weight|bias", name.rpartition(".")[2])
    ]


def is_logical(op: str) -> bool:
    """Whether the op works on truth values, and takes numbers of any dtype too."""
    return bool(re.search(r"\b(any|all|logical_\w+|__invert__)$", op))


def reads_storage(op: str) -> bool:
    """Whether the op's values depend on how its input lies in memory."""
    return bool(re.search("stride|storage|contiguous", op))


def is_in_place(op: str) -> bool:
    name = op.rpartition(".")[2]
    if name.startswith("__"):
        return name == "__setitem__" or (name.startswith("__i") and name != "__invert__")
    return name.endswith("_")
