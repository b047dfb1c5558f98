"""Files of named arrays. Each array is written and read by itself, so that no process holds a second copy of a model.

A pass has thousands of small arrays, and an `.npz` file takes ten times as long for each.
"""

from __future__ import annotations

import math
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from difftest._data.arrays import Values

_OFFSET_BYTES = 8


def save(path: str, values: Iterable[tuple[str, Any]]) -> None:
    """The file has the elements, an index and the index's offset. The index has no NumPy object, since workers' NumPys differ."""
    index = {}
    with open(path, "wb") as file:
        for name, given in values:
            elements = np.asarray(given, order="C")
            index[name] = elements.dtype.str, elements.shape, file.tell()
            file.write(elements.reshape(-1).view("uint8").data)
        end = file.tell()
        pickle.dump(index, file)
        file.write(end.to_bytes(_OFFSET_BYTES, "little"))


class StoredArrays(Mapping[str, Values]):
    def __init__(self, path: str) -> None:
        self.path = path

    @cached_property
    def _places(self) -> dict[str, tuple[str, tuple[int, ...], int]]:
        """The dtype, shape and offset of each array."""
        with open(self.path, "rb") as file:
            file.seek(-_OFFSET_BYTES, os.SEEK_END)
            file.seek(int.from_bytes(file.read(), "little"))
            return dict(pickle.load(file))

    def __getitem__(self, name: str) -> Values:
        dtype, shape, offset = self._places[name]
        elements = np.empty(math.prod(shape), dtype)
        # `np.fromfile` takes several times as long for a small array.
        with open(self.path, "rb") as file:
            file.seek(offset)
            if file.readinto(elements.view("uint8").data) != elements.nbytes:
                raise OSError(f"{self.path} is cut short")
        return elements.reshape(shape)

    def size_of(self, name: str) -> int:
        return math.prod(self._places[name][1])

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __len__(self) -> int:
        return len(self._places)
