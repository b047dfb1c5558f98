"""PyTorch's namespace, with some ops replaced."""

import functools
import os
from pathlib import Path

import torch


class Changes:
    """Decorates the replacement of an op in `ops`, which gets the real op, then the call's arguments."""

    def __init__(self):
        self.replacements = {}
        self.ops = _Namespace(self.replacements, "")

    def __call__(self, op):
        return lambda replacement: self.replacements.setdefault(op, replacement)


class _Namespace:
    def __init__(self, replacements, prefix):
        self._replacements, self._prefix = replacements, prefix

    def __getattr__(self, name):
        op = self._prefix + name
        real = functools.reduce(getattr, op.split("."), torch)
        if not callable(real) or op == "Tensor":
            return _Namespace(self._replacements, op + ".")
        return functools.partial(self._replacements[op], real) if op in self._replacements else real


def count(name):
    """How often this name has been counted, in any process of the test."""
    with (Path(os.environ["PLANTED_COUNTS"]) / name).open("ab") as file:
        file.write(b".")
        return file.tell()


def with_gradient(value, source):
    """`value`, differentiated as `source` is."""
    return _Substituted.apply(source, value.detach())


class _Substituted(torch.autograd.Function):
    @staticmethod
    def forward(ctx, source, value):
        return value.clone()

    @staticmethod
    def backward(ctx, cotangent):
        return cotangent, None
