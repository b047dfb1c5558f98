"""A step: what a worker is asked to run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from difftest._data.arrays import Array
from difftest._data.calls import Call
from difftest._data.trees import Path

# What a task computes: the call's outputs, its gradients by the functional API or by `Tensor.backward()`, or the
# derivative along its tangents of those gradients or of its outputs.
Form = Literal["output", "grad", "backward", "gradgrad", "jvp"]
Cotangents = tuple[tuple[Path, Array], ...]


@dataclass(frozen=True)
class Step:
    """A task as a worker gets it. It has no `Case`, whose code another interpreter may be unable to load."""

    call: Call
    form: Form = "output"
    spelling: str = ""  # if it is empty, the op is looked up by its name
    params: str = ""
    function: str = ""  # a function case's source
    through: str = ""  # what to differentiate in place of the outputs
    cotangents: Cotangents = ()
    with_output: bool = False  # a gradient program returns the output too, which saves a compilation
    seeded: bool = False  # the op is random, so the framework's generators are seeded first
    exact: bool = False
    folder: str = ""  # of the case's file, where a module that the spelling names may lie
    tangents: tuple[Array, ...] = ()  # one for each differentiable input
    fill: int = 0
    measured: bool = False  # its outcome is the size of the largest tensor that it makes on the way
    inner: tuple[Step, ...] = ()  # a program's steps, each with its own spelling
