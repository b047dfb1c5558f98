"""Which of a case's samples go to the modes and checks that cost too much to take them all."""

from collections.abc import Sequence

from difftest._data.calls import Call
from difftest._data.case import Case, is_random
from difftest._data.tasks import PlannedCall
from difftest._plan.depth.ranks import is_of_high_rank

QUICK_DEEP = 3
COMPILED_ORDINARY = 4
COMPILED_EDGES = ("nan", "empty", "0-d", "scalar")
_COMPILED_DTYPES = ("float16", "int64")
_COMPILED_DEEP = 12
_DIFFERENTIATED_FORMS = 2


def planned_calls(
    case: Case, own: list[Call], deep: list[Call], *, is_full: bool, thorough: bool, takes_further: bool
) -> list[PlannedCall]:
    """The samples, each with the modes and checks that take it.

    `is_full` is false in the quick tier. `takes_further` says whether the run checks further derivatives at all.
    """
    plain = [call for call in own if call.is_plain]
    if thorough:
        usual = captured = plain
        compiled = further = compiled_further = [*plain, *deep]
    else:
        usual = compiled = _usual(case, plain)
        captured = usual[:1]
        if is_full:
            small = [call for call in deep if call.compiled is None]
            compiled = [*usual, *_for_compilers(plain, small), *(call for call in deep if call.compiled)]
            further = _for_derivatives([*plain, *small])
            compiled_further = further[:1]
        else:
            deep, further = _some_deep(deep, QUICK_DEEP), _for_derivatives(plain)[:1]
            compiled_further = []

    def among(chosen: list[Call], call: Call) -> bool:
        return any(other is call for other in chosen)

    return [
        PlannedCall(
            case,
            call,
            compiled=among(compiled, call) or not call.is_plain,
            captured=among(captured, call),
            by_backward=among(usual, call),
            further=takes_further and among(further, call),
            compiled_further=among(compiled_further, call),
        )
        for call in (*own, *deep)
    ]


def _usual(case: Case, calls: list[Call]) -> list[Call]:
    """The samples that compiled modes and `backward` always take."""
    # A random op has an extra sample with many draws, which must not crowd out another.
    most = COMPILED_ORDINARY + any(is_random(case, call) for call in calls)
    ordinary = sorted((call for call in calls if not call.edge), key=lambda call: call.dtype != "float32")
    picks = ordinary[:most]
    for dtype in _COMPILED_DTYPES:
        picks += [call for call in ordinary[most:] if call.dtype == dtype][:1]
    for edge in COMPILED_EDGES:
        picks += [call for call in calls if call.edge == edge][:1]
    return picks or calls[:COMPILED_ORDINARY]


def _for_compilers(own: Sequence[Call], deep: Sequence[Call]) -> list[Call]:
    """The samples that compiled modes also take at full depth: one for each dtype and layout, and some deep ones."""
    firsts: dict[object, Call] = {}
    for call in (*own, *deep):
        layouts = tuple(given.layout for given in call.arrays)
        if call.edge in ("", "noncontiguous"):
            firsts.setdefault(max(layouts, default="") or call.dtype, call)
    return [*firsts.values(), *_some_deep(deep, _COMPILED_DEEP)]


def _some_deep(deep: Sequence[Call], most: int) -> list[Call]:
    """Up to `most` deep samples. Long ones and high ranks test kernels, so they are left to eager mode at full depth."""
    return _spread([call for call in deep if call.edge != "long" and not is_of_high_rank(call)], most)


def _for_derivatives(calls: Sequence[Call]) -> list[Call]:
    """The samples for `gradgrad` and `jvp`: ordinary ones with different arguments, and one with a small float16 value."""
    forms: dict[str, Call] = {}
    for call in calls:
        if not call.edge and any(given.dtype == "float32" and given.size > 1 for given in call.arrays):
            outline = call.mapped(lambda leaf: "tensor" if hasattr(leaf, "shape") else leaf)
            forms.setdefault(repr((outline.args, outline.kwargs)), call)
    small = [call for call in calls if call.edge == "tiny" and call.dtype == "float16"]
    return [*_spread(list(forms.values()), _DIFFERENTIATED_FORMS), *small[-1:]]


def _spread(calls: Sequence[Call], most: int) -> list[Call]:
    return list(calls) if len(calls) <= most else [calls[index * len(calls) // most] for index in range(most)]
