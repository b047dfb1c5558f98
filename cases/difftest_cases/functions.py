"""Several ops in one short function, written once in PyTorch's spelling."""

from __future__ import annotations

from typing import Any

from difftest.families import FLOAT_DTYPES, function, tensors

_FLOATS = FLOAT_DTYPES[:2]


@function(tensors((2, 3), dtypes=_FLOATS), quick=False, ms="op", numpy="(x * x).sum()")
def square_sum(x: Any) -> Any:
    """One tensor used twice, whose two gradients must add up."""
    return (x * x).sum()


@function(tensors((2, 3), (2, 3), dtypes=_FLOATS), quick=False, ms="op", numpy="x + y")
def plain_sum(x: Any, y: Any) -> Any:
    return x + y


@function(tensors((2, 3), (3, 4), (4,), dtypes=_FLOATS), vmap=True, quick=False)
def dense_relu(torch: Any, x: Any, weight: Any, bias: Any) -> Any:
    return torch.nn.functional.relu(torch.matmul(x, weight) + bias)


@function(tensors((3, 5), dtypes=_FLOATS), vmap=True, dynamic=True, quick=False)
def standardize(torch: Any, x: Any) -> Any:
    centred = x - torch.mean(x, -1, True)
    return centred * torch.rsqrt(torch.mean(centred * centred, -1, True) + 1e-5)


@function(tensors((3, 4), (5, 4), (5, 2), dtypes=_FLOATS), quick=False)
def attention(torch: Any, query: Any, key: Any, value: Any) -> Any:
    scores = torch.matmul(query, torch.permute(key, (1, 0))) / 2
    return torch.matmul(torch.nn.functional.softmax(scores, -1), value)
