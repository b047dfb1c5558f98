"""Why a module is wrong, where that can be told: a setting that differs, or a known difference in one of its ops."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from difftest._data.calls import is_layer
from difftest._data.failures import error_line
from difftest._data.op_families import family, plain_name
from difftest._models.faults import Fault
from difftest._models.report import Culprit, public_path
from difftest._models.sides import ModelSide
from difftest._models.worker.records import OPTIMIZER, Layout, Module
from difftest._plan.catalogue import shipped_cases
from difftest._store.rules import Rule

_ORDINARY_SAMPLES = ("values-float32", "sweep-float32")


def explained(
    fault: Fault, own: Module, torch: Module, side: ModelSide, reference: Layout, rules: Iterable[Rule]
) -> Culprit:
    """The fault with its reason and its line. `own` is the backend's module, and `reference` is PyTorch's layout."""
    why = list(differing_settings(own, torch))
    if not why and side.client.kit.ported and fault.error:
        why = list(differing_defaults(fault))
    why = why or list(known_causes(fault, torch.kind, rules, side.client.target.mode))[:2]
    # For the optimizer only the layout has the line, and only `own`, made by a step of training, has the class.
    own_path = side.binding.modules.get(fault.path, fault.path)
    line = fault.line or side.layout.modules.get(own_path, torch).line
    kind = own.kind if fault.path == OPTIMIZER and own.kind else torch.kind
    place, code = (str(line), line.code) if line else ("", "")
    return Culprit(public_path(fault.path), kind, fault.phase, fault.message, "; ".join(why), place, code)


def differing_settings(own: Module, torch: Module) -> Iterator[str]:
    for name, right in torch.settings.items():
        if name in own.settings and not _same(given := _collapsed(own.settings[name]), _collapsed(right)):
            remark = f" ({own.remarks[name]})" if name in own.remarks else ""
            yield f"{name} is {_shown(given)}, PyTorch's is {_shown(_collapsed(right))}{remark}"


def _collapsed(value: Any) -> Any:
    """A tuple of equal numbers as one number, since a layer takes (2, 2) and 2 alike."""
    if isinstance(value, (tuple, list)):
        return value[0] if len(set(value)) == 1 else tuple(value)
    return value


def _same(given: Any, right: Any) -> bool:
    if isinstance(given, tuple) and isinstance(right, tuple):
        # MindSpore keeps a padding for each side, where PyTorch has one for each axis.
        given = given[::2] if len(given) == 2 * len(right) else given[-len(right) :]
        return len(given) == len(right) and all(map(_same, given, right))
    if isinstance(given, tuple):
        # MindSpore runs a 1-d layer as a 2-d one, whose first axis has no effect.
        return _same(given[-1], right) and set(given[:-1]) <= {0, 1, given[-1]} and len(given) in (2, 4)
    if isinstance(given, (str, tuple)) or isinstance(right, (str, tuple)):
        return str(given).lower() == str(right).lower()
    return math.isclose(given, right, rel_tol=1e-6)


def _shown(value: Any) -> str:
    return f"{value:.6g}".replace("e-0", "e-") if isinstance(value, float) else repr(value)


def known_causes(fault: Fault, kind: str, rules: Iterable[Rule], mode: str) -> Iterator[str]:
    """`kind` is the module's class. `rules` apply to the backend, and only those for ordinary inputs count."""
    ops = {family(op): op for op in (*(fault.call.ops if fault.call else ()), kind) if op}
    check = "grad" if fault.phase == "backward" else "output"
    place = {"edge": "", "mode": mode, "check": check, "dtype": "float32", "verdict": fault.verdict}
    message = error_line(fault.facts) or fault.message
    for rule in rules:
        fits = all(rule.allows(*pair) for pair in place.items()) and rule.describes("message", message)
        is_ordinary = any(rule.allows("sample", sample) for sample in _ORDINARY_SAMPLES)
        if fits and is_ordinary and rule.allows("kind", fault.kind or ""):
            for op in {ops[family(listed)] for listed in rule.ops if family(listed) in ops}:
                yield f"it may be a known difference in {op}: {rule.reason.removesuffix('.')}"


def differing_defaults(fault: Fault) -> Iterator[str]:
    """For a port: the functions in the module's own code that have other defaults than PyTorch's."""
    called = {family(op) for op in (fault.call.ops if fault.call and fault.phase == "forward" else ())}
    for case in shipped_cases().values():
        if case.defaults and family(case.op) in called and not is_layer(case.op):
            called.remove(family(case.op))
            given = ", ".join(f"{name}={value!r}" for name, value in case.defaults.items())
            yield f"it calls {plain_name(case.op)}, whose default differs: PyTorch's is {given}"
