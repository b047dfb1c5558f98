"""What a plugin gives `difftest model` so that it can check a library's architectures by name, as in `hf:llama`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple


class PortLibrary(NamedTuple):
    """A package of hand ports, which `--port BACKEND=NAME` names."""

    requirement: str  # what is installed where the backend's interpreter lacks the package
    imports: tuple[str, ...]  # the modules that are imported once, for all models


class ModelRequest(NamedTuple):
    name: str  # the architecture's class
    dtype: str = "float32"
    pretrained: str = ""  # a folder or a hub's name, which gives the configuration and the weights


class ModelLibrary:
    """It writes the files that a user would otherwise write. Its methods run in workers, and may import the library."""

    requirement: ClassVar[str] = ""  # what is installed where no backend has the library
    imports: ClassVar[tuple[str, ...]] = ()  # as for a `PortLibrary`, on the backends that run PyTorch's code
    ports: ClassVar[Mapping[str, PortLibrary]] = {}

    def architectures(self) -> Mapping[str, Sequence[str]]:
        """On the reference: each class that can be checked, with the other names that select it."""
        raise NotImplementedError

    def ported(self, port: str, names: Sequence[str]) -> list[str]:
        """On the port's backend: those of these classes that the port library has."""
        raise NotImplementedError

    def sources(self, request: ModelRequest, ports: Sequence[str]) -> dict[str, str]:
        """On the reference: the text of the PyTorch file under the key "", and of each port under its library's name.

        It raises if the architecture cannot be built, and the message then says why.
        """
        raise NotImplementedError
