"""Compares where two targets put their outputs: in whose memory, and with which strides."""

from collections.abc import Iterator

from difftest._compare.outputs import Mismatch, contrast
from difftest._data.arrays import Array
from difftest._data.calls import Call, is_traced
from difftest._data.case import Case
from difftest._data.outcomes import Outcome, Placement
from difftest._data.results import Detail
from difftest._data.trees import Path, arrays_in, leaves, subscript


def unread_memory(case: Case, call: Call, actual: Outcome, expected: Outcome) -> str:
    """Says so if a side cannot tell where its outputs lie, so that sharing was not compared."""
    has_memory = call.arrays and any(output.size for output in arrays_in(expected.value))
    if not has_memory or case.sharing == "unspecified" or (actual.memory and expected.memory):
        return ""
    side = "the reference" if actual.memory else "the backend"
    return f"shared memory was not compared, since {side} does not tell where its results lie"


def compare_sharing(case: Case, call: Call, actual: Outcome, expected: Outcome) -> list[Mismatch]:
    """A mismatch for each output through which a write would reach other tensors than on the reference."""
    # An in-place op that had nothing to change has only shown that it is not in place, which `mutation` reports.
    if case.sharing == "unspecified" or (call.written is not None and not expected.changed):
        return []
    # A copy does harm only where something writes to it, and a trace shows whether its script does.
    may_copy = case.sharing == "optional" or (is_traced(call.meta) and call.written is None)
    found = []
    for path, output, given, right in _paired(actual, expected):
        if given.shares != right.shares and (given.shares or not may_copy):
            facts = Detail(where=f"output{subscript(path)}", found=_sharer(given), wanted=_sharer(right))
            if given.shares and any(
                (own.shape, own.data) == (output.shape, output.data) for own in call.arrays
            ):
                facts["is_no_op"] = True
            found.append(contrast("aliasing", "result", path, (given.shares, right.shares), facts))
    return found


def compare_strides(compiled: Outcome, eager: Outcome) -> list[Mismatch]:
    """A framework chooses its strides freely, but later views depend on them, so its modes must choose alike."""
    found = []
    for path, output, given, right in _paired(compiled, eager):
        # Along an axis of one element, the stride is never used.
        axes = [axis for axis, size in enumerate(output.shape) if size > 1]
        ours, theirs = ([placement.strides[axis] for axis in axes] for placement in (given, right))
        if ours != theirs and bool(given.shares) == bool(right.shares):
            facts = Detail(
                where=f"output{subscript(path)}", found=str(given.strides), wanted=str(right.strides)
            )
            found.append(contrast("strides", "result", path, (axes, theirs), facts))
    return found


def _paired(actual: Outcome, expected: Outcome) -> Iterator[tuple[Path, Array, Placement, Placement]]:
    """Nothing is paired unless both sides know their memory, and their outputs have the same shapes."""
    ours, theirs = (
        [(path, leaf) for path, leaf in leaves(outcome.value) if isinstance(leaf, Array)]
        for outcome in (actual, expected)
    )
    alike = [(path, leaf.shape) for path, leaf in ours] == [(path, leaf.shape) for path, leaf in theirs]
    if alike and len(ours) == len(actual.memory) == len(expected.memory):
        for (path, output), given, right in zip(ours, actual.memory, expected.memory, strict=True):
            if output.size and len(given.strides) == len(right.strides) == len(output.shape):
                yield path, output, given, right


def _sharer(placement: Placement) -> str:
    """The tensor whose memory it shares, if any: "input 0" for `x0`, and "output[1]" for `result[1]`."""
    name = placement.shares
    return f"input {name[1:]}" if name.startswith("x") else name.replace("result", "output")
