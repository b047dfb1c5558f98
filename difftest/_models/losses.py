"""A target's losses beside PyTorch's, in words."""

from collections.abc import Sequence
from statistics import fmean

from difftest._models.report import TargetAnswer
from difftest._report.text import counted

# The relative differences that MindFormers' guide allows a port's first loss, and its losses on average.
_FIRST, _MEAN = 0.005, 0.01
UNJUDGED_CURVE = "the loss curve cannot be judged to its end, since PyTorch's own loss does not stay finite"


def when(done: int) -> str:
    return f"after {counted(done, 'step')}" if done else "before the first step"


def loss_verdict(target: TargetAnswer, right: Sequence[float | None]) -> str:
    """It is empty unless both have trained. None stands for a loss that is not finite."""
    pairs = list(zip(target.losses, right, strict=False))
    if len(pairs) < 2 or all(loss is None for loss in right):
        return ""
    differences = [_difference(*pair) for pair in pairs]
    first, mean = differences[0], fmean(differences)
    place = "within" if first <= _FIRST and mean <= _MEAN else "not within"
    guide = (
        f"The first loss differs by {_percent(first)} and the losses on average by {_percent(mean)}, "
        f"which is {place} the 0.5% and 1% of MindFormers' guide."
    )
    return " ".join(filter(None, [_judgement(target, pairs), guide]))


def _judgement(target: TargetAnswer, pairs: Sequence[tuple[float | None, float | None]]) -> str:
    if (curve := target.curve) is None:
        return ""
    if curve.parts_at is not None:
        given, due = ("not finite" if loss is None else f"{loss:.7g}" for loss in pairs[curve.parts_at])
        return (
            f"The loss curve differs by more than PyTorch's rounding explains: {when(curve.parts_at)} "
            f"the loss is {given}, and PyTorch's in float64 is {due}."
        )
    if curve.drift is None or curve.allowed is None:
        return f"T{UNJUDGED_CURVE[1:]}."
    most = max((abs(own - due) for own, due in pairs if own is not None and due is not None), default=0)
    return (
        f"The loss curve agrees. Over {counted(len(pairs) - 1, 'step')} "
        f"it stays within {_roughly(most)} of PyTorch's in float64. "
        f"PyTorch's own drifts by {_roughly(curve.drift)} when its rounding is disturbed, which allows {_roughly(curve.allowed)}."
    )


def _roughly(number: float, digits: int = 1) -> str:
    return f"{float(f'{number:.{digits}g}'):g}"


def _percent(share: float) -> str:
    return "under 0.001%" if share < 1e-5 else f"{_roughly(100 * share, 2)}%"


def _difference(own: float | None, right: float | None) -> float:
    if own == right:
        return 0.0
    return abs(own - right) / abs(right) if own is not None and right else 1.0
