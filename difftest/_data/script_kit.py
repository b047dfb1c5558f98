"""How a backend's users write what a finding's script does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from difftest._data.outcomes import Mode
from difftest._data.steps import Form


@dataclass(frozen=True)
class Derivative:
    """The names in a script that takes a derivative of `function(*inputs)`."""

    form: Form
    function: str
    inputs: list[str]
    outputs: int  # with more than one, the function returns a tuple
    wrt: list[str]  # the inputs that have a derivative
    wanted: list[str]  # those inputs, and parameters of a layer, whose gradients the script looks at
    cotangents: list[str]  # one for each output, or none where ones will do
    tangents: list[str]  # one for each of `wrt`. In `gradgrad` there are none where ones will do
    variable: str  # it gets the one derivative that is wanted, or else a sequence of them


class ScriptKit:
    """Every part is optional. Where one is missing, or does not show the bug, a script has the worker's source."""

    mode_names: ClassVar[Mapping[Mode, str]] = {}  # as the framework's docs have them
    tensor: ClassVar[str] = ""  # makes a tensor of `{values}`, a list or a NumPy array, in `{dtype}`
    to_numpy: ClassVar[str] = ""  # reads the tensor `{}`
    widened: ClassVar[str] = "{}.float()"  # makes a bfloat16 tensor readable
    # For a mode that compiles only modules: defines `Net`, which takes `{parameters}` and has the indented `{body}`.
    nets: ClassVar[Mapping[Mode, str]] = {}
    # A statement that selects the mode `{}`, and each mode's integer constant. A test is parametrized over those.
    select_mode: ClassVar[str] = ""
    mode_constants: ClassVar[Mapping[Mode, str]] = {}
    mode_import: ClassVar[str] = ""  # the import that those two need, which a script may lack

    def derivative(self, derivative: Derivative) -> str:
        return ""

    def prepare_layer(
        self, constructor: str, state: Mapping[str, str], training: bool, dtype: str
    ) -> str | None:
        """Like `Adapter.prepare_layer`, for tensors that nothing else uses. With None, a script has the adapter's source."""
        return None

    def step(self, parameters: Sequence[str], gradients: Sequence[str]) -> str:
        """Source that lets `optimizer` take a step."""
        return ""
