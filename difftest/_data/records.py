"""Reading a stored record into its dataclass."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

Record = TypeVar("Record")


def from_fields(record: type[Record], fields: Mapping[str, Any]) -> Record:
    """The record with these fields. Those that its class lacks are left out, so that a later release may add some."""
    names = vars(record)["__dataclass_fields__"]
    return record(**{name: value for name, value in fields.items() if name in names})
