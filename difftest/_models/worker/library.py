"""Asks a library of architectures inside a worker, where it can import what it needs."""

from __future__ import annotations

import pkgutil
from typing import Any

from difftest._data.outcomes import Outcome
from difftest._models.worker.records import Reply

_MAX_MESSAGE = 500


class LibraryServer:
    def __init__(self, *_: object) -> None:
        pass

    def answer(self, method: str, library: str, *arguments: Any) -> Reply:
        """`library` names its class, as "module:Class"."""
        try:
            return Reply(Outcome("ok", getattr(pkgutil.resolve_name(library)(), method)(*arguments)))
        except Exception as error:
            return Reply(
                Outcome("raised", message=str(error)[:_MAX_MESSAGE], error_type=type(error).__name__)
            )
