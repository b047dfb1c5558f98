"""What each step of a program does, in a word. Programs that are cut down to the same words fail in the same way."""

from collections.abc import Iterable

from difftest._data.arrays import Array, dtype_class
from difftest._data.calls import ALIAS, Call, Ref, is_in_place
from difftest._data.op_families import plain_name
from difftest._data.trees import leaves

_ROLES = {
    "view": "T mT t transpose permute movedim view reshape flatten squeeze unsqueeze expand broadcast_to narrow "
    "select diagonal split chunk unbind detach",
    "comparison": "eq ne lt le gt ge logical_and logical_or logical_not isnan isinf isfinite any all",
    "cast": "to float double half int long bool",
    "reduction": "sum mean prod amax amin max min cumsum logsumexp var std softmax log_softmax",
    "index of an extreme": "argmax argmin argsort",
    "selection": "where masked_fill gather index_select getitem",
    "rearrangement": "flip roll cat stack tile repeat",
}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names.split()}
COMPUTATION = "computation"


def roles(program: Call) -> list[str]:
    return [_role(step) for step in program.steps]


def traits(of_steps: Iterable[str], dtype: str, check: str) -> list[str]:
    """What tells one failing program's fault from another's."""
    # Any write and any read show that a compiler has missed an overlap.
    if check == "overlap":
        return []
    kind = dtype_class(dtype)
    return sorted(set(of_steps) - {COMPUTATION}) + [kind] * (kind != "float")


def role_of(op: str) -> str:
    """The role of an op that is given tensors, and writes to none."""
    return _ROLE_OF.get(plain_name(op), COMPUTATION)


def _role(step: Call) -> str:
    name = plain_name(step.op)
    by_tensor = any(isinstance(leaf, (Array, Ref)) for _, leaf in leaves(step.args[1:2]))
    if step.op == ALIAS:
        return "second name"
    if name == "setitem":
        return "indexed write"
    if is_in_place(step.op):
        return "in-place update"
    if name == "getitem":
        return "selection" if by_tensor else "view"
    return role_of(step.op) if step.refs else "arithmetic on a number"
