"""Suggests `--map`s for a port whose paths are not PyTorch's, from the shapes of the weights and the order of the calls."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product

from difftest._data.model_kit import ModelKit
from difftest._models.pairing import path_finder, squeezed
from difftest._models.worker.records import FILE, Layout, enclosing_paths

_MOST_STARS = 3


def suggested_renames(
    torch: Layout,
    own: Layout,
    kit: ModelKit,
    given: Mapping[str, str],
    orders: tuple[Sequence[str], Sequence[str]],
) -> dict[str, str]:
    """The renames to add. `orders` has each side's modules in the order of their first calls."""
    wanted = dict(_partners(torch, own, kit, *orders))

    def paired(renames: Mapping[str, str]) -> set[str]:
        own_path = path_finder(own, kit, {**renames, **given})
        return {name for name, partner in wanted.items() if own_path(name, True) == partner}

    found: dict[str, str] = {}
    right = paired(found)
    for name, partner in wanted.items():
        if name not in right:
            tried = (
                found | {old: new} for old, new in _renames(name, partner) if old not in {*found, *given}
            )
            results = [(renames, now) for renames in tried if (now := paired(renames)) >= {name, *right}]
            found, right = max(results, key=lambda result: len(result[1]), default=(found, right))
    return found


def _partners(
    torch: Layout, own: Layout, kit: ModelKit, theirs: Sequence[str], ours: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Modules whose weights have the same shapes are paired in the order of their calls, if each side has as many."""
    first, second = _holders(torch, theirs), _holders(own, ours)
    for shapes, holders in first.items():
        for names, own_names in (
            zip(holders, second[shapes], strict=True) if len(holders) == len(second[shapes]) else ()
        ):
            left = list(own_names)
            for name in names:
                aliases = kit.tensor_names(name.rpartition(".")[2])
                alike = [
                    other for other in left if squeezed(own.tensors[other]) == squeezed(torch.tensors[name])
                ]
                partner = min(alike, key=lambda other: other.rpartition(".")[2] not in aliases)
                left.remove(partner)
                yield name, partner


def _holders(layout: Layout, order: Sequence[str]) -> dict[object, list[list[str]]]:
    """By their shapes, the weights that each module holds itself. One that is never called comes where its parent is."""
    weights: dict[str, list[str]] = defaultdict(list)
    for name, tensor in layout.distinct_tensors.items():
        if tensor.role == "weight" and not name.startswith(FILE):
            weights[name.rpartition(".")[0]].append(name)
    ranks = {path: rank for rank, path in enumerate(order)}
    holders = defaultdict[object, list[list[str]]](list)
    for path in sorted(
        weights, key=lambda path: next((ranks[outer] for outer in enclosing_paths(path) if outer in ranks), 0)
    ):
        holders[tuple(sorted(squeezed(layout.tensors[name]) for name in weights[path]))].append(weights[path])
    return holders


def _renames(name: str, partner: str) -> Iterator[tuple[str, str]]:
    """Each that might take the weight to its partner. Those of outer modules come first, and then those with fewer `*`."""
    parts, own_parts = name.split("."), partner.split(".")
    for cut in reversed(range(min(len(parts), len(own_parts)))):
        old, new = parts[: len(parts) - cut], own_parts[: len(own_parts) - cut]
        for count in range(_MOST_STARS + 1):
            for (numbers, pattern), (own_numbers, own) in product(_starred(old, count), _starred(new, count)):
                if numbers == own_numbers:
                    yield pattern, own


def _starred(parts: list[str], count: int) -> Iterator[tuple[list[str], str]]:
    """Each choice of that many of the path's numbers, and the path with a `*` for those."""
    for places in combinations([index for index, part in enumerate(parts) if part.isdigit()], count):
        pattern = ".".join("*" if index in places else part for index, part in enumerate(parts))
        yield [parts[index] for index in places], pattern
