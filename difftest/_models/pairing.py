"""Pairs PyTorch's modules and tensors with a backend's, by path."""

import difflib
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache

from difftest._data.errors import UsageError, unknown
from difftest._data.model_kit import ModelKit
from difftest._models.worker.records import (
    FILE,
    FUNCTIONS,
    LOSS,
    Binding,
    Layout,
    TensorInfo,
    enclosing_paths,
    joined,
)


@dataclass(frozen=True)
class Pairing:
    binding: Binding
    errors: list[str]  # each names a weight that cannot be copied
    uncopied: list[str]  # PyTorch's constant buffers that the backend computes itself, or does not have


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
    """A `*` stands for one part of a path. Of several patterns that fit, the one with the fewest `*` wins."""
    for pattern in sorted(renames, key=lambda text: text.count("*")):
        if found := re.fullmatch(re.escape(pattern).replace(r"\*", r"([^.]+)"), path):
            parts = iter(found.groups())
            return ".".join(next(parts) if part == "*" else part for part in renames[pattern].split("."))
    return None


def path_finder(own: Layout, kit: ModelKit, renames: Mapping[str, str]) -> Callable[[str, bool], str]:
    """It takes PyTorch's path, and whether that is a tensor's, to where the backend would have the partner."""

    @cache
    def own_path(path: str, is_tensor: bool) -> str:
        if not path or (renamed := _renamed(path, renames)) is not None:
            return (path and renamed) or ""
        parent, _, name = path.rpartition(".")
        names, present = (kit.tensor_names, own.tensors) if is_tensor else (kit.module_names, own.modules)
        candidates = [joined(own_path(parent, False), alias) for alias in names(name)]
        return next((candidate for candidate in candidates if candidate in present), candidates[0])

    return own_path


def pair(
    torch: Layout,
    own: Layout,
    kit: ModelKit,
    renames: Mapping[str, str],
    random_tensors: Collection[str],
    updated_buffers: Collection[str],
) -> Pairing:
    """`random_tensors` names the plain tensors that are random, and `updated_buffers` the buffers that a forward pass changes."""
    own_path = path_finder(own, kit, renames)
    # Where two paths lead to one module, the renamed one wins over the one that merely has the same name.
    claims = {
        own_path(path, False): path
        for path in sorted(torch.modules, key=lambda path: own_path(path, False) != path)
    }
    modules = {
        path: own_name
        for own_name, path in claims.items()
        if own_name in own.modules and path not in FUNCTIONS
    }
    modules |= {path: path for path in ("", LOSS) if path in torch.modules}
    tensors, errors, uncopied = {}, [], []
    for name, tensor in torch.tensors.items():
        own_name = own_path(name, True)
        partner = own.tensors.get(own_name)
        if tensor.role == "buffer" and name.rpartition(".")[2] in kit.unkept:
            continue
        if tensor.role == "attribute":
            if name in random_tensors and partner and partner.shape == tensor.shape:
                tensors[name] = own_name
            elif name in random_tensors and not name.startswith(FILE):
                errors.append(f"{name} is drawn at random, and has no partner to be copied into")
        elif partner is None or (
            partner.role == "attribute"
            and tensor.role == "buffer"
            and name not in {*updated_buffers, *random_tensors}
        ):
            if tensor.role == "buffer" and name not in updated_buffers:
                uncopied.append(name)
            elif tensor.first == name:
                errors.append(
                    f"{name} {list(tensor.shape)} has no partner{_hint(own_name, tensor, own, kit)}"
                )
        elif fault := _misfit(name, tensor, own_name, partner):
            errors.append(fault)
        else:
            tensors[name] = own_name
    partners = (own.tensors.get(own_path(name, True)) for name in torch.tensors)
    taken = {partner.first for partner in partners if partner}
    for own_name, tensor in own.distinct_tensors.items():
        if tensor.role == "weight" and own_name not in taken and not own_name.startswith(FILE):
            errors.append(f"{own_name} {list(tensor.shape)} is a weight that PyTorch's model does not have")
    first = [name for name in tensors if torch.tensors[name].first == name]
    binding = Binding(
        modules,
        tensors,
        trainable=tuple(name for name in first if torch.tensors[name].role == "weight"),
        buffers=tuple(name for name in first if torch.tensors[name].role == "buffer"),
        shapes={name: torch.tensors[name].shape for name in tensors},
        dtypes={name: torch.tensors[name].dtype for name in tensors},
        firsts={name: torch.tensors[name].first for name in tensors},
        in_float64=any(
            tensor.dtype == "float64" for tensor in torch.tensors.values() if tensor.role == "weight"
        ),
    )
    return Pairing(binding, errors, uncopied)


def squeezed(tensor: TensorInfo) -> tuple[int, ...]:
    """Its shape without the axes of length 1, which do not change the order of the elements."""
    return tuple(size for size in tensor.shape if size != 1)


def _misfit(name: str, tensor: TensorInfo, own_name: str, partner: TensorInfo) -> str:
    """Why the tensor cannot be copied into its partner. It is empty if it can."""
    there = "its partner" if own_name == name else f"its partner {own_name}"
    if squeezed(tensor) != squeezed(partner):
        return f"{name} has shape {list(tensor.shape)}, and {there} has {list(partner.shape)}"
    if (tensor.role == "weight") != (partner.role == "weight"):
        which = "is trained, and {} is not" if tensor.role == "weight" else "is not trained, and {} is"
        return f"{name} {which.format(there)}"
    return ""


def _hint(own_name: str, tensor: TensorInfo, own: Layout, kit: ModelKit) -> str:
    """A hint that ends the message for a tensor without a partner."""
    owner = own_name.rpartition(".")[0]
    if owner in own.modules and owner:
        return f" in the {own.modules[owner].kind} there"
    names = kit.tensor_names(own_name.rpartition(".")[2])
    alike = {
        name.rpartition(".")[0]: name
        for name, other in own.tensors.items()
        if (other.shape, other.role) == (tensor.shape, tensor.role) and name.rpartition(".")[2] in names
    }
    return "".join(
        f"; is it {alike[path]}?" for path in difflib.get_close_matches(owner, alike, n=1, cutoff=0)
    )


def training_modes(
    flags: Mapping[str, bool], forced_to_eval: Collection[str], binding: Binding
) -> tuple[tuple[str, bool], ...]:
    """The training flags to set on a backend's modules, outer ones first, so that they are in PyTorch's modes.

    If a module in `forced_to_eval` has no partner, the port must draw those random numbers in the module around it,
    so that module is put in eval mode instead.
    """
    wanted = {own: flags[path] for path, own in binding.modules.items() if path != LOSS}
    for path in forced_to_eval:
        if path != LOSS:
            paired = next(parent for parent in enclosing_paths(path) if parent in binding.modules)
            wanted[binding.modules[paired]] = False

    def outer(own: str) -> bool | None:
        return next(
            (wanted[parent] for parent in enclosing_paths(own) if parent != own and parent in wanted), None
        )

    return tuple((own, wanted[own]) for own in sorted(wanted, key=len) if wanted[own] != outer(own))
