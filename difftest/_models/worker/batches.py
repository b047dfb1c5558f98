"""What `make_inputs()` returns, as batches, and each batch as the model's arguments and the labels of its loss."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from difftest._data.errors import UsageError
from difftest._models.worker.signatures import accepts, required


class Batch(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    labels: tuple[Any, ...]
    whole: Any  # as the user gave it, which is how `generate` gets it


def batches_in(given: Any, forward: Callable[..., Any], is_tensor: Callable[[Any], object]) -> Iterator[Any]:
    if isinstance(given, list):
        # A DataLoader's batches are lists, and so may be the arguments of one call.
        kinds = (tuple, Mapping) if accepts(forward, len(given)) else (tuple, Mapping, list)
        is_one_call = not (given and all(isinstance(item, kinds) for item in given))
    else:
        is_one_call = bool(is_tensor(given)) or isinstance(given, (tuple, Mapping, str))
    is_one_call = is_one_call or hasattr(given, "__array__") or not isinstance(given, Iterable)
    return iter([given] if is_one_call else given)


def split(batch: Any, forward: Callable[..., Any], labels: list[str]) -> Batch:
    """`labels` names the parameters of `loss` after its first. The model gets a label too if it asks for that."""
    if not isinstance(batch, Mapping):
        items = tuple(batch) if isinstance(batch, (tuple, list)) else (batch,)
        if (rest := len(items) - len(labels)) < 0:
            raise UsageError(f"loss takes {', '.join(labels)}, and a batch has only {len(items)} items")
        return Batch(items[: max(rest, len(required(forward)))], {}, items[rest:], batch)
    named = inspect.signature(forward).parameters
    others = [key for key in batch if key not in named]
    keys = labels if all(name in batch for name in labels) else others
    if len(keys) != len(labels):
        raise UsageError(
            f"loss takes {', '.join(labels)}, and a batch has the keys {', '.join(map(str, batch))}"
        )
    kwargs = {key: value for key, value in batch.items() if key in named or key not in keys}
    return Batch((), kwargs, tuple(batch[key] for key in keys), dict(batch))
