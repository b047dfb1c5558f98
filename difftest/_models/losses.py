"""A target's losses beside PyTorch's, in a sentence."""

from collections.abc import Sequence

from difftest._report.text import counted

_MATCHING = 5e-3  # the relative difference that MindFormers' guide allows a port's first loss


def loss_verdict(own: Sequence[float | None], right: Sequence[float | None]) -> str:
    """It is empty unless both have trained. None stands for a loss that is not finite."""
    pairs = list(zip(own, right, strict=False))
    if len(pairs) < 2 or all(loss is None for loss in right):
        return ""
    differences = [_difference(*pair) for pair in pairs]
    step = next((step for step, difference in enumerate(differences) if difference > _MATCHING), None)
    if step is None:
        within = f"to within {max(differences):.1g} of their size" if any(differences) else "to 7 digits"
        return f"The losses match PyTorch's {within}, over {counted(len(pairs) - 1, 'step')}."
    given, due = ("not finite" if loss is None else f"{loss:.4g}" for loss in pairs[step])
    when = f"After {counted(step, 'step')}" if step else "Before the first step"
    return f"The losses do not match. {when} the loss is {given}, and PyTorch's is {due}."


def _difference(own: float | None, right: float | None) -> float:
    if own == right:
        return 0.0
    return abs(own - right) / max(abs(own), abs(right)) if own is not None and right is not None else 1.0
