"""Reads and checks the arguments of ops."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from mindspore import Tensor


class Unhandled(NotImplementedError):
    """The real op may take this argument, but its stand-in does not."""


class Invalid(ValueError):
    """The real op refuses this argument too."""


def require(condition: object, rule: str) -> None:
    if not condition:
        raise Invalid(rule)


def number(value: Any) -> Any:
    """A Python number, from one or from a tensor with one element."""
    return value.item() if isinstance(value, Tensor) else value


def integer(value: Any) -> int:
    return operator.index(number(value))


def integers(value: Any) -> tuple[int, ...]:
    """A tuple, from one integer or a sequence of them."""
    return tuple(map(integer, value if isinstance(value, (tuple, list)) else [value]))


def sizes(given: Sequence[Any]) -> tuple[int, ...]:
    """A shape, from arguments that are its sizes or from one that holds them."""
    shape = integers(given[0] if len(given) == 1 else given)
    require(all(size >= 0 for size in shape), f"sizes must not be negative, but are {shape}")
    return shape


def per_axis(name: str, value: Any, count: int, least: int) -> tuple[int, ...]:
    """One integer for each spatial axis, from that many or from one for all."""
    given = integers(value)
    require(len(given) in (1, count), f"{name} must have 1 or {count} elements, but is {value}")
    require(min(given) >= least, f"{name} must be at least {least}, but is {value}")
    return given * (count // len(given))


def axis(dim: Any, rank: int) -> int:
    """An axis counted from the front. A 0-d tensor takes 0 and -1."""
    dim, rank = integer(dim), max(rank, 1)
    require(-rank <= dim < rank, f"dim must be in [{-rank}, {rank - 1}], but is {dim}")
    return int(dim % rank)


def axes(dim: Any, rank: int) -> tuple[int, ...]:
    """The axes that a reduction removes. None and an empty sequence mean all."""
    chosen = [] if dim is None else [axis(each, rank) for each in integers(dim)]
    require(len(set(chosen)) == len(chosen), f"dim must not repeat an axis, but is {dim}")
    return tuple(chosen if chosen and rank else range(rank))


def any_tensor(args: Sequence[Any], kwargs: dict[str, Any], dtypes: Sequence[Any]) -> bool:
    """Whether an argument, or an element of one, is a tensor with one of these dtypes."""
    for value in (*args, *kwargs.values()):
        for item in value if isinstance(value, (tuple, list)) else (value,):
            if isinstance(item, Tensor) and item.dtype in dtypes:
                return True
    return False
