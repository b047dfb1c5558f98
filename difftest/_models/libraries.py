"""The plugins that know a library's architectures, and what a run asks of one."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata

from difftest._data.errors import UsageError, choose
from difftest._data.model_library import ModelLibrary

DTYPES = ("float32", "float16", "bfloat16")
_NAMED = re.compile(r"\s*(\w+)\s*:\s*(.*?)\s*", re.DOTALL)


@cache
def entry_points() -> dict[str, metadata.EntryPoint]:
    return {point.name: point for point in metadata.entry_points(group="difftest.model_libraries")}


@dataclass(frozen=True)
class NamedModels:
    prefix: str  # the library's, such as "hf"
    patterns: tuple[str, ...]
    dtype: str
    pretrained: str  # a folder's absolute path, or a hub's name

    @property
    def library(self) -> type[ModelLibrary]:
        found: type[ModelLibrary] = entry_points()[self.prefix].load()
        return found


def named_models(given: Sequence[str], dtype: str | None, pretrained: str | None) -> NamedModels | None:
    """None if what is given is a file."""
    matches = [
        None if os.path.isfile(text) or text.lower().endswith(".py") else _NAMED.fullmatch(text)
        for text in given
    ]
    named = [match for match in matches if match]
    if not named and len(given) == 1:
        for flag in ["--dtype"] * bool(dtype) + ["--pretrained"] * bool(pretrained):
            raise UsageError(
                f"{flag} is for a named architecture, such as hf:llama; a file makes its own model"
            )
        return None
    prefixes = {choose("library", match[1], entry_points()) for match in named}
    if len(named) < len(given) or len(prefixes) != 1:
        raise UsageError("name one file, or architectures of one library, such as hf:llama hf:bert")
    patterns = tuple(part.strip() for match in named for part in match[2].split(","))
    if not all(patterns):
        raise UsageError(f"a model type, a class or a glob follows the colon, as in {min(prefixes)}:llama")
    source = os.path.expanduser(pretrained or "")
    source = os.path.abspath(source) if os.path.isdir(source) else source
    return NamedModels(prefixes.pop(), patterns, choose("dtype", dtype or DTYPES[0], DTYPES), source)
