"""Why a module is wrong, where that can be told: a setting, a class, a tied weight, or a known difference in an op."""

from collections.abc import Iterable, Iterator, Sequence

from difftest._data.calls import is_layer
from difftest._data.failures import error_line
from difftest._data.op_families import family, plain_name
from difftest._data.op_names import op_names
from difftest._models import settings
from difftest._models.faults import Fault
from difftest._models.report import Culprit, public_path
from difftest._models.sides import ModelSide
from difftest._models.ties import one_sided_ties
from difftest._models.worker.records import OPTIMIZER, SCHEDULER, Layout, Module
from difftest._plan.catalogue import shipped_cases
from difftest._store.rules import Rule

_ORDINARY_SAMPLES = ("values-float32", "sweep-float32")
_DECAYS = {"Adam": "adds the weight decay to the gradient", "AdamW": "decays the weights directly"}


def explained(
    fault: Fault, own: Module, torch: Module, side: ModelSide, reference: Layout, rules: Iterable[Rule]
) -> Culprit:
    """The fault with its reason and its line. `own` is the backend's module, and `reference` is PyTorch's layout."""
    ties = (tie for tie in one_sided_ties(reference, side) if tie.explains(fault.path, fault.phase, side))
    shape = next((leaf.shape for leaf in fault.call.inputs.values()), ()) if fault.call else ()
    why = [*map(str, list(ties)[:2]), *differing_class(own, torch), *differing_settings(own, torch, shape)]
    why = why if own.kind == torch.kind or fault.path != SCHEDULER else []
    why += [fault.why] * bool(fault.why)
    if not why and side.client.kit.ported and fault.error:
        why = list(differing_defaults(fault))
    why = why or list(known_causes(fault, torch.kind, rules, side.client.target.mode))[:2]
    # For the optimizer only the layout has the line, and only `own`, made by a step of training, has the class.
    own_path = side.binding.modules.get(fault.path, fault.path)
    defined = side.layout.modules.get(own_path, torch).line
    kind = own.kind if fault.path in (OPTIMIZER, SCHEDULER) and own.kind else torch.kind
    culprit = Culprit(public_path(fault.path), kind, fault.phase, fault.message, "; ".join(why))
    if (line := fault.line or defined) and line.in_library:
        culprit.library_line, culprit.library_code = str(line), line.code
    # A model that is all a library's runs without a line of the user's, and then the line that made it is theirs.
    if users := (line and line.of_the_user) or (defined and defined.of_the_user):
        culprit.line, culprit.code = str(users), users.code
    return culprit


def differing_class(own: Module, torch: Module) -> Iterator[str]:
    """That the backend's is another of PyTorch's layers or optimizers, or computes that one otherwise."""
    given, right = own.settings.get("class"), torch.kind
    if right == "Adam" and torch.settings.get("decoupled_weight_decay"):
        right = "AdamW"
    if given != right and _is_pytorchs(given) and _is_pytorchs(right):
        if {given, right} != _DECAYS.keys():
            yield f"it is {given}, PyTorch's is {right}"
        elif torch.settings.get("weight_decay"):
            yield f"it is {given}, which {_DECAYS[str(given)]}, and PyTorch's is {right}, which {_DECAYS[right]}"
    if "class" in own.remarks:
        yield own.remarks["class"]


def _is_pytorchs(kind: object) -> bool:
    return f"nn.{kind}" in op_names() or any(case.op == f"optim.{kind}" for case in shipped_cases().values())


def differing_settings(own: Module, torch: Module, shape: Sequence[int] = ()) -> Iterator[str]:
    """`shape` is that of the module's first input, on which it depends whether two paddings or axes are the same."""
    for name, given, right in settings.differing(own, torch, shape):
        remark = f" ({own.remarks[name]})" if name in own.remarks else ""
        yield f"{name} is {settings.shown(name, given)}, PyTorch's is {settings.shown(name, right)}{remark}"


def known_causes(fault: Fault, kind: str, rules: Iterable[Rule], mode: str) -> Iterator[str]:
    """`kind` is the module's class. `rules` apply to the backend, and only those for ordinary inputs count."""
    ops = {family(op): op for op in (*(fault.call.ops if fault.call else ()), kind) if op}
    check = "grad" if fault.phase == "backward" else "output"
    place = {"edge": "", "mode": mode, "check": check, "dtype": "float32", "verdict": fault.verdict}
    message = error_line(fault.facts) or fault.message
    for rule in rules:
        fits = all(rule.allows(*pair) for pair in place.items()) and rule.describes("message", message)
        is_ordinary = any(rule.allows("sample", sample) for sample in _ORDINARY_SAMPLES)
        is_within = fault.error is None or fault.size <= min(rule.bounds)
        if fits and is_ordinary and is_within and rule.allows("kind", fault.kind or ""):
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
