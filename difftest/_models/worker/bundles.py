"""Files of named arrays, each of which is read when it is asked for.

A pass has thousands of small arrays, and an `.npz` file takes ten times as long for each.
"""

from __future__ import annotations

import math
import pickle
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from difftest._data.arrays import Values


def save(path: str, values: Mapping[str, Any]) -> None:
    """The file has an index, and then the elements. The index has no NumPy object, since workers' NumPys differ."""
    arrays = {name: np.asarray(each) for name, each in values.items()}
    with open(path, "wb") as file:
        pickle.dump([(name, each.dtype.str, each.shape) for name, each in arrays.items()], file)
        file.writelines(each.tobytes() for each in arrays.values())


class StoredArrays(Mapping[str, Values]):
    def __init__(self, path: str) -> None:
        self.path = path

    @cached_property
    def _places(self) -> dict[str, tuple[str, tuple[int, ...], int]]:
        """The dtype, shape and offset of each array."""
        with open(self.path, "rb") as file:
            index, offset = pickle.load(file), file.tell()
        places = {}
        for name, dtype, shape in index:
            places[name] = dtype, shape, offset
            offset += math.prod(shape) * np.dtype(dtype).itemsize
        return places

    def __getitem__(self, name: str) -> Values:
        dtype, shape, offset = self._places[name]
        return np.fromfile(self.path, dtype, math.prod(shape), offset=offset).reshape(shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __len__(self) -> int:
        return len(self._places)
