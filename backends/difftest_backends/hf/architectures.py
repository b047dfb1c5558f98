"""The classes that Transformers' auto tables list, and where each is defined."""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple

# A class that is in several tables has the task of the first.
_TASKS = ("SEQ_TO_SEQ_CAUSAL_LM", "CAUSAL_LM", "MASKED_LM", "IMAGE_CLASSIFICATION")


class Architecture(NamedTuple):
    name: str
    task: str
    model_types: tuple[str, ...]

    def model_class(self) -> Any:
        return getattr(importlib.import_module("transformers"), self.name)

    def config_class(self) -> Any:
        auto = importlib.import_module("transformers.models.auto.configuration_auto")
        return self.model_class().config_class or auto.CONFIG_MAPPING[self.model_types[0]]


def listed() -> dict[str, Architecture]:
    """Every architecture by its class's name. No model is imported."""
    auto = importlib.import_module("transformers.models.auto.modeling_auto")
    found: dict[str, Architecture] = {}
    for task in _TASKS:
        for model_type, names in getattr(auto, f"MODEL_FOR_{task}_MAPPING_NAMES").items():
            for name in [names] if isinstance(names, str) else names:
                known = found.get(name, Architecture(name, task, ()))
                found[name] = known._replace(
                    model_types=tuple(dict.fromkeys([*known.model_types, model_type]))
                )
    return dict(sorted(found.items()))
