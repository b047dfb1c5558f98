"""The library behind `hf:`."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import ClassVar

from difftest.adapter import ModelLibrary, ModelRequest, PortLibrary
from difftest_backends.hf.architectures import listed
from difftest_backends.hf.files import mindone_file, torch_file
from difftest_backends.hf.recipes import working_recipe

_PORT_FILES = {"mindone": mindone_file}


class HuggingFace(ModelLibrary):
    """Transformers' causal, masked and sequence-to-sequence language models, and its image classifiers."""

    requirement = "transformers==4.57.1"
    imports = (
        "transformers.modeling_utils",
        "transformers.modeling_layers",
        "transformers.masking_utils",
        "transformers.generation.utils",
        "transformers.models.auto.modeling_auto",
    )
    ports: ClassVar[Mapping[str, PortLibrary]] = {
        "mindone": PortLibrary("mindone==0.5.0", ("mindone.transformers",))
    }

    def architectures(self) -> Mapping[str, Sequence[str]]:
        return {name: list(architecture.model_types) for name, architecture in listed().items()}

    def ported(self, port: str, names: Sequence[str]) -> list[str]:
        # The package imports all its models, but does not export all their classes.
        import_module(f"{port}.transformers")
        defined = {
            name
            for path, module in list(sys.modules.items())
            if path.startswith(f"{port}.transformers.models.")
            for name, value in vars(module).items()
            if isinstance(value, type) and value.__module__ == path
        }
        return [name for name in names if name in defined]

    def sources(self, request: ModelRequest, ports: Sequence[str]) -> dict[str, str]:
        architecture = listed().get(request.name)
        if architecture is None:
            raise ValueError(f"Transformers has no language model or image classifier named {request.name!r}")
        recipe = working_recipe(architecture, request)
        return {"": torch_file(recipe), **{port: _PORT_FILES[port](recipe) for port in ports}}
