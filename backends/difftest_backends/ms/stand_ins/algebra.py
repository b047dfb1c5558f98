"""Products of vectors and matrices."""

from __future__ import annotations

import math
import re
from typing import Any

from mindspore import Tensor, bool_, mint

from .arguments import Unhandled, require
from .dispatch import stand_in
from .tensors import (
    INDICES,
    constant,
    is_float,
    product,
    promoted,
    same_dtype,
    total,
    values,
    wide,
    wide_operand,
)


def _product(a: Tensor, b: Tensor, rank: int) -> Tensor:
    same_dtype(a, b)
    fits = a.ndim == b.ndim == rank and a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2]
    require(fits, f"tensors of the shapes {a.shape} and {b.shape} cannot be multiplied")
    return product(wide_operand(a), wide_operand(b))


def _added(input: Tensor, a: Tensor, b: Tensor, rank: int, beta: float, alpha: float) -> Tensor:
    same_dtype(input, a)
    result = _product(a, b, rank)
    added = mint.broadcast_to(wide(input), result.shape)
    result = result * constant(alpha, result.dtype)
    return (result + added * constant(beta, result.dtype) if beta else result).astype(input.dtype)


@stand_in("mint.mm", trial=lambda op, x: op(x, x))
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    return _product(input, mat2, 2).astype(input.dtype)


@stand_in("mint.mv", trial=lambda op, x: op(x, x[0]))
def mv(input: Tensor, vec: Tensor) -> Tensor:
    return mm(input, vec.unsqueeze(-1)).squeeze(1)


@stand_in("mint.dot", trial=lambda op, x: op(x[0], x[0]))
def dot(input: Tensor, other: Tensor) -> Tensor:
    return mm(input.unsqueeze(0), other.unsqueeze(-1)).reshape(())


@stand_in("mint.addmm", trial=lambda op, x: op(x, x, x))
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _added(input, mat1, mat2, 2, beta, alpha)


@stand_in("mint.baddbmm", trial=lambda op, x: op(x[None], x[None], x[None]))
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _added(input, batch1, batch2, 3, beta, alpha)


@stand_in("mint.outer", trial=lambda op, x: op(x[0], x[0]))
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    require(input.ndim == vec2.ndim == 1, "both tensors must have 1 axis")
    dtype = promoted(input, vec2)
    a, b = (wide(x) if is_float(x) else x for x in (input.astype(dtype), vec2.astype(dtype)))
    return (a.unsqueeze(1) * b.unsqueeze(0)).astype(dtype)


def _subscripts(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """A letter for each axis of each operand, and of the result. Digits name the axes of an ellipsis."""
    term = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
    equation = equation.replace(" ", "")
    require(re.fullmatch(f"{term}(,{term})*(->{term})?", equation), f"the equation {equation} is malformed")
    left, arrow, result = equation.partition("->")
    terms = left.split(",")
    require(len(terms) == len(ranks), f"the equation has {len(terms)} terms for {len(ranks)} operands")
    unnamed = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    fits = all(count == 0 or (count > 0 and "..." in term) for term, count in zip(terms, unnamed))
    require(fits, f"the equation {equation} does not fit operands with {ranks} axes")
    digits = "0123456789"[: max(unnamed)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in set(left) if c.isalpha() and left.count(c) == 1))
    terms = [term.replace("...", digits[len(digits) - count :]) for term, count in zip(terms, unnamed)]
    result = result.replace("...", digits)
    require(len(set(result)) == len(result), "the result must not repeat a subscript")
    require(set(result) <= set("".join(terms)), "each subscript of the result must be an operand's")
    return terms, result


def _arranged(x: Tensor, term: str, order: str) -> Tensor:
    """x with its axes in this order, summed over the others."""
    x = total(x, [d for d, c in enumerate(term) if c not in order])
    kept = [c for c in term if c in order]
    return x.permute(tuple(map(kept.index, order))) if len(order) > 1 else x


def _contracted(a: Tensor, left: str, b: Tensor, right: str, needed: str) -> tuple[Tensor, str]:
    """The product of two operands as one of batched matrices, and its subscripts."""
    size = {**dict(zip(left, a.shape)), **dict(zip(right, b.shape))}
    batch = "".join(c for c in left if c in right and c in needed)
    inner = "".join(c for c in left if c in right and c not in needed)
    rows = "".join(c for c in left if c not in right and c in needed)
    columns = "".join(c for c in right if c not in left and c in needed)

    def matrices(x: Tensor, term: str, *groups: str) -> Tensor:
        shape = tuple(math.prod(size[c] for c in group) for group in groups)
        return _arranged(x, term, "".join(groups)).reshape(shape)

    result = product(matrices(a, left, batch, rows, inner), matrices(b, right, batch, inner, columns))
    return result.reshape(tuple(size[c] for c in batch + rows + columns)), batch + rows + columns


def _factor(x: Tensor) -> Tensor:
    """Ports multiply by masks of integers or booleans, and float64 holds such small products exactly."""
    is_mask = x.dtype == bool_ or (x.dtype in INDICES and abs(values(x)).max(initial=0) <= 1)
    return wide(x) if is_mask else wide_operand(x)


@stand_in("mint.einsum", "ops.einsum", trial=lambda op, x: op("ij,jk->ik", x, x))
def einsum(equation: str, *operands: Any) -> Tensor:
    if not isinstance(equation, str):
        raise Unhandled("subscripts that are given as lists")
    if len(operands) == 1 and isinstance(operands[0], (tuple, list)):
        operands = tuple(operands[0])
    terms, result = _subscripts(equation, [x.ndim for x in operands])
    if any(len(set(term)) < len(term) for term in terms):
        raise Unhandled("an equation that repeats a subscript within one operand")
    size: dict[str, int] = {}
    for term, x in zip(terms, operands):
        for c, n in zip(term, x.shape):
            require(
                n == 1 or size.get(c, 1) in (1, n), f"the subscript {c} has the sizes {size.get(c)} and {n}"
            )
            size[c] = size.get(c, 1) if n == 1 else n
    shapes = [tuple(size[c] for c in term) for term in terms]
    tensors = [x if x.shape == s else mint.broadcast_to(x, s) for x, s in zip(map(_factor, operands), shapes)]
    x, term = tensors[0], terms[0]
    for i in range(1, len(terms)):
        x, term = _contracted(x, term, tensors[i], terms[i], result + "".join(terms[i + 1 :]))
    return _arranged(x, term, result).astype(promoted(*operands))
