"""Compares the form of a model's result: how many tensors and numbers it has, and their dtypes."""

from collections.abc import Iterator, Mapping

from difftest._data.arrays import dtype_class, is_inexact
from difftest._models.faults import Fault
from difftest._models.sides import ModelSide
from difftest._models.snapshots import Snapshot
from difftest._models.worker.records import Leaf, ModuleCall, Returned, described


def form_faults(
    side: ModelSide, snapshot: Snapshot, returned: Returned, inner: Mapping[str, Returned] = {}
) -> Iterator[Fault]:
    """Only the model's own result must have PyTorch's form. `inner` has what its modules returned, by key."""
    model = snapshot.model
    if (due := due_count(returned, model)) != returned.count:
        extra = f": PyTorch has no result{returned.extra[0]}" if returned.extra else ""
        message = f"it returns {returned.count} tensors or numbers, not {due}{extra}"
        yield Fault("", "forward", snapshot, model, "differ", "structure", message)
    for _, own, right in other_dtypes(side, returned, model):
        # The module that first returned that dtype in place of PyTorch's is the one to mend.
        makers = (
            (call, leaf)
            for call in snapshot.in_order_of_return()
            for _, leaf, expected in (other_dtypes(side, inner[call.key], call) if call.key in inner else ())
            if (leaf.dtype, expected.dtype, leaf.shape) == (own.dtype, right.dtype, own.shape)
        )
        call, leaf = next(makers, (model, own))
        message = f"{described(leaf.name)} is {_dtype_name(own)}, not {_dtype_name(right)}"
        yield Fault(call.path, "forward", snapshot, call, "differ", "dtype", message)


def due_count(returned: Returned, call: ModuleCall) -> int:
    """How many tensors and numbers the result should have. A tensor that PyTorch returns twice counts twice."""
    if len(returned.places) < len(call.outputs):
        return returned.count - len(returned.extra) + len(call.outputs) - len(returned.places)
    return returned.count - len(returned.extra)


def other_dtypes(side: ModelSide, returned: Returned, call: ModuleCall) -> Iterator[tuple[str, Leaf, Leaf]]:
    """The place of each output that has another dtype than PyTorch's, with its own leaf and PyTorch's."""
    expected = {leaf.name: leaf for leaf in call.outputs.values()}
    for place, own in returned.places.items():
        right = expected[own.name]
        # MindSpore's indices are often int32. Python's numbers have no width, and mixed precision chooses its own.
        is_free = own.is_number or right.is_number or (side.layout.mixed_dtype and is_inexact(own.dtype))
        if is_free or {own.dtype, right.dtype} == {"int32", "int64"}:
            if dtype_class(own.dtype) != dtype_class(right.dtype):
                yield place, own, right
        elif own.dtype != right.dtype:
            yield place, own, right


def _dtype_name(leaf: Leaf) -> str:
    return f"a Python {dtype_class(leaf.dtype)}" if leaf.is_number else leaf.dtype
