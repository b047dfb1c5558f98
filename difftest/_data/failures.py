"""When two failures count as the same. Grouping, shrinking, reducing programs, baselines and bisection all ask here."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from difftest._data.gists import gist

# These kinds are one fault in several degrees: other inputs may turn each into the others.
_DEGREES_OF_ERROR = {"value", "nonfinite", "precision"}


class Failure(NamedTuple):
    """How a call failed, without its numbers."""

    verdict: str
    kinds: tuple[str, ...] = ()  # gravest first; a crash or a hang has none
    error: str = ""  # as `error_signature` gives it

    @classmethod
    def of(cls, verdict: str, kinds: tuple[str, ...], detail: Mapping[str, Any]) -> Failure:
        return cls(verdict, kinds, error_signature(kinds[0], detail) if kinds else "")

    @property
    def name(self) -> str:
        """Its gravest kind, or else its verdict."""
        return self.kinds[0] if self.kinds else self.verdict

    def is_like(self, other: Failure, in_any_degree: bool = False) -> bool:
        """Whether both have the same gravest kind, and the same error if one side alone raised."""
        if in_any_degree and {self.name, other.name} <= _DEGREES_OF_ERROR:
            return True
        return self.name == other.name and (self.name == "message" or self.error == other.error)

    def is_within(self, other: Failure) -> bool:
        """Whether it shows nothing that the other lacks."""
        return self.verdict == other.verdict and {*self.kinds} <= {*other.kinds}


def error_line(detail: Mapping[str, Any]) -> str:
    """The exception as Python prints it. For the kind `accepts` it is the reference's, and otherwise the target's."""
    error_type, text = detail.get("error_type", ""), detail.get("error_text", "")
    return f"{error_type}: {text}" if error_type else str(text)


def error_signature(kind: str, detail: Mapping[str, Any]) -> str:
    """What tells one error from another, or nothing for a kind without an error.

    Ids of findings and causes are hashes of this text, so its words must never change. No report shows them.
    """
    error = error_line(detail)
    signatures = {
        "raises": f"its docstring lists this device, but: {error}" if "promised_device" in detail else error,
        "accepts": f"accepts a call that the reference rejects: {error}",
        "message": f"raises {error}, not the declared {detail.get('wanted', '')}",
    }
    return gist(signatures[kind]) if kind in signatures else ""
