"""A call's arguments one by one, each with the ways to leave it out or to give it another value."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from difftest._compare.describe import describe
from difftest._data.calls import Call, Ref, is_layer, op_arguments
from difftest._data.details import Condition
from difftest._data.trees import arrays_in, leaves


@dataclass(frozen=True)
class Argument:
    name: str  # it is empty for a positional one whose name is not known
    position: int | None
    value: Any
    with_value: Callable[[Any], Call]
    omitted: Call | None  # the call without it, where the others keep their places

    @property
    def is_tensor(self) -> bool:
        return bool(arrays_in(self.value)) or isinstance(self.value, Ref)

    def condition(self, *more: str) -> Condition:
        value = "" if self.is_tensor else describe(self.value)
        return ["argument", self.name or str(self.position), value, *more]


def arguments_of(call: Call, names: Sequence[str] = ()) -> Iterator[Argument]:
    """The last comes first. `names` are those of the op's positional parameters, and a layer's are its constructor's."""
    args, kwargs = op_arguments(call)
    # A reference counts the call's arrays, so none of those may go.
    has_refs = any(isinstance(leaf, Ref) for _, leaf in leaves((call.args, call.kwargs)))

    def rebuilt(args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        if is_layer(call.op):
            return replace(call, kwargs={**call.kwargs, "init": tuple(args), "options": kwargs})
        return replace(call, args=tuple(args), kwargs=kwargs)

    def with_keyword(name: str, value: Any) -> Call:
        return rebuilt(args, {**kwargs, name: value})

    def with_positional(place: int, value: Any) -> Call:
        return rebuilt([*args[:place], value, *args[place + 1 :]], kwargs)

    if is_layer(call.op):
        training = call.kwargs.get("training", True)
        yield Argument(
            "training",
            None,
            training,
            lambda flag: replace(call, kwargs={**call.kwargs, "training": flag}),
            None,
        )
    for name, value in reversed(kwargs.items()):
        others = {other: given for other, given in kwargs.items() if other != name}
        stays = has_refs and bool(arrays_in(value))
        yield Argument(
            name, None, value, partial(with_keyword, name), None if stays else rebuilt(args, others)
        )
    for place, value in reversed(list(enumerate(args))):
        may_go = 0 < place == len(args) - 1 and not (has_refs and arrays_in(value))
        name = names[place] if place < len(names) else ""
        yield Argument(
            name,
            place,
            value,
            partial(with_positional, place),
            rebuilt(args[:-1], kwargs) if may_go else None,
        )
