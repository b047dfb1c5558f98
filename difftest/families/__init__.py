"""Families: the inputs that a case is tried on."""

from difftest._model.calls import Call, Dynamic, Vmap
from difftest.families._base import Context, Samples, sample

__all__ = ["Call", "Context", "Dynamic", "Samples", "Vmap", "sample"]
