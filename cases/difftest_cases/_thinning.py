"""A short selection from a family, for the other forms of ops whose kernels the catalogue already sweeps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from difftest.families import Call, Context, Samples

FEW_DTYPES = ("float32", "float16", "int64", "int32", "bool")
# A method or an operator promotes dtypes itself, before it reaches the kernel, so these edges get more calls.
_PER_EDGE = {"scalar": 4, "mixed": 3}
_LEFT_TO_THE_KERNEL = ("large", "tiny", "subnormal", "one-element")


def few(samples: Sequence[Samples], *, in_place: bool = False, composed: bool = False) -> list[Samples]:
    """The ordinary calls, less sweeps and widths, and the first call of each edge.

    A `composed` op has a formula of its own, which may overflow where no kernel does, so it keeps the large and tiny calls.
    """

    def make(context: Context) -> Iterator[Call]:
        seen: Counter[str] = Counter()
        for call in (call for family in samples for call in family(context)):
            if composed and call.edge in ("large", "tiny"):
                yield call
            if call.id.startswith(("sweep", "width")) or call.edge in _LEFT_TO_THE_KERNEL:
                continue
            if in_place and call.id in ("broadcast-0", "broadcast-both"):
                call = replace(call, edge="invalid")  # the tensor cannot grow to hold the result
            seen[call.edge] += 1
            if not call.edge or seen[call.edge] <= _PER_EDGE.get(call.edge, 1):
                yield call

    return [make]
