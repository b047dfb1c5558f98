"""The changes by which a program is cut down. None adds aliasing, so the program's behaviour stays defined."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from difftest._data.arrays import Array, apart
from difftest._data.calls import ALIAS, Call, Ref, is_in_place

# "drop" takes out a step, and gives the steps after it its result as a new input. "return" ends the program with
# a step's result, or with one of its own results only. "alone" leaves one step, as a plain call.
Change = tuple[Literal["drop", "return", "alone"], str]
# Gives what a program returns on the reference, or None if it fails there.
Evaluate = Callable[[Call], Any]
_LONG = 8  # steps


def changes(program: Call, wrong: Sequence[Any] = ()) -> Iterator[Change]:
    """The changes to try. Those that remove most come first. `wrong` is the path of a result that differs."""
    steps = [f"v{index}" for index in range(len(program.steps))]
    returned = [ref.name for ref in program.returns] if len(program.returns) > 1 else []
    yield from (("return", name) for index, name in enumerate(returned) if index in wrong[:1])
    if len(steps) > _LONG:
        # Each try is a compilation. A fault mostly lies just before the wrong result, and otherwise halving finds it.
        yield from (("drop", name) for name in steps[:-6:-1])
        yield from (("return", steps[len(steps) - len(steps) // part]) for part in (2, 4, 8))
    yield from (("return", name) for name in returned)
    yield from (("return", name) for name in steps[:-1])
    yield from (("drop", name) for name in reversed(steps))


def changed(program: Call, change: Sequence[str], evaluate: Evaluate) -> Call | None:
    """None where the change cannot be made."""
    how, ref = change[0], Ref(change[1])
    if how == "alone":
        return _alone(program, ref.number, evaluate)
    if how == "return":
        kept = program.steps if ref in program.returns else program.steps[: ref.number + 1]
        return tidied(replace(program, steps=kept, returns=(ref,)))
    without = [index for index in range(len(program.steps)) if index != ref.number]
    if ref not in program.used:
        return tidied(program, without)
    value = evaluate(replace(program, steps=program.steps[: ref.number + 1], returns=(ref,)))
    if not isinstance(value, Array) or ref in program.returns:
        return None
    new = Ref(f"x{len(program.args)}")
    rewired = program.mapped(lambda leaf: new if leaf == ref else leaf)
    return tidied(replace(rewired, args=(*program.args, value)), without)


def tidied(program: Call, kept: Sequence[int] | None = None) -> Call | None:
    """The program with only the steps in `kept`, less the values that nothing uses, and numbered afresh."""
    needed, steps = set(program.returns), list[int]()
    for index in reversed(range(len(program.steps)) if kept is None else kept):
        if Ref(f"v{index}") in needed or is_in_place(program.steps[index].op):
            needed.update(program.steps[index].refs)
            steps.insert(0, index)
    inputs = sorted(ref.number for ref in needed if ref.is_input)
    names = {
        Ref(f"{letter}{old}"): Ref(f"{letter}{new}")
        for letter, numbers in (("x", inputs), ("v", steps))
        for new, old in enumerate(numbers)
    }
    rest = replace(
        program,
        # An overlapping input lies in the memory of the one before it.
        args=tuple(program.args[at] if at - 1 in inputs else apart(program.args[at]) for at in inputs),
        steps=tuple(program.steps[index] for index in steps),
        returns=tuple(names[ref] for ref in program.returns),
    )
    rest = rest.mapped(lambda leaf: names[leaf] if isinstance(leaf, Ref) else leaf)
    return rest if steps and inputs and not (rest.lacks_its_number or rest.lacks_its_overlap) else None


def _alone(program: Call, index: int, evaluate: Evaluate) -> Call | None:
    """The step as a plain call, on the values that it gets in the program."""
    step = program.steps[index]
    refs = list(dict.fromkeys(step.refs))
    # A step on plain numbers, such as `k * 2`, is no call of a tensor op.
    if not refs:
        return None
    # The extra `x0` makes the result a tuple even if the step uses one value only.
    before = replace(program.once, steps=program.steps[: index or 1], returns=(*refs, Ref("x0")))
    values = [program.args[ref.number] for ref in refs] if index == 0 else evaluate(before)
    if step.op == ALIAS or values is None:
        return None
    given = dict(zip(refs, values, strict=False))
    # An input keeps its layout, and an input that is not differentiated stays so.
    given |= {
        ref: program.args[ref.number].holding(given[ref].values)
        for ref in refs
        if ref.is_input and program.args[ref.number].layout != "overlapping"
    }
    call = step.mapped(lambda leaf: given[leaf] if isinstance(leaf, Ref) else leaf)
    call = replace(call, id=program.id, meta=program.meta, again=program.again, autocast=program.autocast)
    is_op = bool(call.args) and not isinstance(call.args[0], tuple) if step.op.startswith("Tensor.") else True
    return call if is_op and call.arrays and not call.lacks_its_number else None
