"""Pairs PyTorch's modules and tensors with a backend's, by path."""

import difflib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

from difftest._data.errors import UsageError, unknown
from difftest._data.model_kit import ModelKit
from difftest._models.worker.records import FILE, LOSS, OPTIMIZER, Binding, Held, Layout, joined, lineage


@dataclass(frozen=True)
class Pairing:
    binding: Binding
    errors: list[str]  # each names a weight that cannot be copied
    uncopied: list[str]  # PyTorch's constant buffers that the backend makes for itself, or does without


def check_renames(renames: Mapping[str, str], layout: Layout) -> None:
    names = [*layout.modules, *layout.tensors]
    for pattern, own in renames.items():
        if not any(_renamed(name, {pattern: ""}) is not None for name in names):
            raise UsageError(
                f"--map {pattern}={own}: {unknown('path in the PyTorch model', pattern, filter(None, names))}"
            )
        if own.split(".").count("*") > pattern.split(".").count("*"):
            raise UsageError(f"--map {pattern}={own}: each * on the right needs one on the left")


def _renamed(path: str, renames: Mapping[str, str]) -> str | None:
    """A `*` stands for one part of a path. Of several patterns that fit, the one with the fewest wins."""
    for pattern in sorted(renames, key=lambda each: each.count("*")):
        if found := re.fullmatch(re.escape(pattern).replace(r"\*", r"([^.]+)"), path):
            parts = iter(found.groups())
            return ".".join(next(parts) if part == "*" else part for part in renames[pattern].split("."))
    return None


def pair(
    torch: Layout,
    own: Layout,
    kit: ModelKit,
    renames: Mapping[str, str],
    drawn: Collection[str],
    changing: Collection[str],
) -> Pairing:
    """`drawn` names the plain tensors that are random, and `changing` the buffers that a forward pass changes."""

    @cache
    def own_path(path: str, is_tensor: bool = False) -> str:
        if not path or (renamed := _renamed(path, renames)) is not None:
            return (path and renamed) or ""
        parent, _, name = path.rpartition(".")
        names, present = (kit.tensor_names, own.tensors) if is_tensor else (kit.module_names, own.modules)
        candidates = [joined(own_path(parent), each) for each in names(name)]
        return next((each for each in candidates if each in present), candidates[0])

    # A path that the user has mapped claims its partner before one that merely has the same name.
    claims = {own_path(path): path for path in sorted(torch.modules, key=lambda path: own_path(path) != path)}
    modules = {path: mine for mine, path in claims.items() if mine in own.modules and path != OPTIMIZER}
    modules |= {path: path for path in ("", LOSS) if path in torch.modules}
    tensors, errors, uncopied = {}, [], []
    for name, tensor in torch.tensors.items():
        mine = own_path(name, is_tensor=True)
        partner = own.tensors.get(mine)
        if tensor.role == "buffer" and name.rpartition(".")[2] in kit.unkept:
            continue
        if tensor.role == "attribute":
            if name in drawn and partner and partner.shape == tensor.shape:
                tensors[name] = mine
            elif name in drawn and not name.startswith(FILE):
                errors.append(f"{name} is drawn at random, and has no partner to be copied into")
        elif partner is None or (
            partner.role == "attribute" and tensor.role == "buffer" and name not in {*changing, *drawn}
        ):
            if tensor.role == "buffer" and name not in changing:
                uncopied.append(name)
            elif tensor.first == name:
                errors.append(f"{name} {list(tensor.shape)} has no partner{_nearest(mine, tensor, own, kit)}")
        elif fault := _misfit(name, tensor, mine, partner):
            errors.append(fault)
        else:
            tensors[name] = mine
    taken = {
        own.tensors[mine].first
        for name in torch.tensors
        if (mine := own_path(name, is_tensor=True)) in own.tensors
    }
    for mine, tensor in own.tensors.items():
        if (
            tensor.role == "weight"
            and tensor.first == mine
            and mine not in taken
            and not mine.startswith(FILE)
        ):
            errors.append(f"{mine} {list(tensor.shape)} is a weight that PyTorch's model does not have")
    first = [name for name in tensors if torch.tensors[name].first == name]
    binding = Binding(
        modules,
        tensors,
        trained=tuple(name for name in first if torch.tensors[name].role == "weight"),
        buffers=tuple(name for name in first if torch.tensors[name].role == "buffer"),
        shapes={name: torch.tensors[name].shape for name in tensors},
        firsts={name: torch.tensors[name].first for name in tensors},
        in_float64=any(each.dtype == "float64" for each in torch.tensors.values() if each.role == "weight"),
    )
    return Pairing(binding, errors, uncopied)


def _misfit(name: str, tensor: Held, mine: str, partner: Held) -> str:
    there = "its partner" if mine == name else f"its partner {mine}"
    # Axes of length 1 do not change the order of the elements.
    if [size for size in tensor.shape if size != 1] != [size for size in partner.shape if size != 1]:
        return f"{name} has shape {list(tensor.shape)}, and {there} has {list(partner.shape)}"
    if (tensor.role == "weight") != (partner.role == "weight"):
        which = "is trained, and {} is not" if tensor.role == "weight" else "is not trained, and {} is"
        return f"{name} {which.format(there)}"
    return ""


def _nearest(mine: str, tensor: Held, own: Layout, kit: ModelKit) -> str:
    owner = mine.rpartition(".")[0]
    if owner in own.modules and owner:
        return f" in the {own.modules[owner].kind} there"
    names = kit.tensor_names(mine.rpartition(".")[2])
    alike = {
        name.rpartition(".")[0]: name
        for name, each in own.tensors.items()
        if (each.shape, each.role) == (tensor.shape, tensor.role) and name.rpartition(".")[2] in names
    }
    return "".join(
        f"; is it {alike[path]}?" for path in difflib.get_close_matches(owner, alike, n=1, cutoff=0)
    )


def training_modes(
    flags: Mapping[str, bool], in_eval_mode: Collection[str], binding: Binding
) -> tuple[tuple[str, bool], ...]:
    """The calls that give a backend's modules PyTorch's modes, outer ones first.

    A `in_eval_mode` module is random while it trains, so it is put in eval mode. Where it has no partner, a port must
    draw its random numbers in the module around it, which is put in eval mode in its place.
    """
    wanted = {own: flags[path] for path, own in binding.modules.items() if path != LOSS}
    for path in in_eval_mode:
        if path != LOSS:
            wanted[binding.modules[next(each for each in lineage(path) if each in binding.modules)]] = False

    def outer(own: str) -> bool | None:
        return next((wanted[each] for each in lineage(own) if each != own and each in wanted), None)

    return tuple((own, wanted[own]) for own in sorted(wanted, key=len) if wanted[own] != outer(own))
