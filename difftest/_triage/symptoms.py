"""What a finding looks like from outside: how much harm it does, and the words for it."""

import math
import re
from dataclasses import dataclass, replace

from difftest._data.arrays import COMPLEXES, INTEGERS, dtype_class, is_inexact
from difftest._data.calls import is_in_place
from difftest._data.causes import Harm
from difftest._data.findings import Finding
from difftest._data.gists import gist
from difftest._data.results import GRADIENT_CHECKS
from difftest._data.sentences import first_sentences, listed
from difftest._plan.programs.roles import COMPUTATION

# A wrong value is imprecise if it is off by less than this, in itself or as a share of the right one.
_SLIGHT = 2e-3
_SLIGHT_BY_DTYPE = {"float16": 5e-2, "bfloat16": 2e-1}
_FLOAT32_ROUNDING = 1e-4
_RESTRICTION = re.compile(
    r"\b(must|should|only supports?|can ?not|is incorrect|not supported|expect(s|ed)?)\b"
)
# Many ops mishandle these inputs alike, so each is a topic.
_THEMES = ("complex", "empty", "nan", "odd-number", "geometry", "long", "shared", "out")
_REFUSED = ("empty", "0-d", "mixed", "scalar", "odd-number", "geometry", "out")
_INPUTS = {
    "empty": "an empty tensor",
    "0-d": "a 0-d tensor",
    "nan": "a NaN",
    "inf": "an infinity",
    "zero": "a zero",
    "tiny": "tiny inputs",
    "large": "large inputs",
    "limits": "large integers",
    "subnormal": "subnormal inputs",
    "mixed": "mixed dtypes",
    "scalar": "a Python scalar",
    "domain": "the edge of its domain",
    "ties": "tied elements",
    "one-element": "a single element",
    "noncontiguous": "a non-contiguous tensor",
    "invalid": "invalid arguments",
    "complex": "complex inputs",
    "odd-number": "an unusual number as an argument",
    "geometry": "an unusual size or count",
    "long": "many elements",
    "shared": "one tensor twice",
    "out": "a tensor as out",
}


@dataclass(frozen=True)
class Symptom:
    harm: Harm
    says: str  # completes "ops.tanh on ms ..."
    sign: str  # the same for findings that look alike, whatever their op
    theme: str = ""  # the topic, where that is not the op
    edge: str = ""  # it is empty for ordinary inputs
    minor: bool = False  # the least of its harm, such as an error that states a restriction
    systemic: bool = False  # it lies in machinery that all of a backend's ops go through, not in the op


def symptom_of(finding: Finding) -> Symptom:
    # An elementwise op's elements say more than its sample's label does.
    edge = finding.detail.get("trigger", finding.edge) or ("complex" if finding.dtype in COMPLEXES else "")
    if finding.kind == "nonfinite" and "nan" in _numbers(finding)[1]:
        edge = edge or "domain"  # Inputs at which PyTorch itself gives NaN are not ordinary.
    if "layer" in finding.detail:
        return _of_a_module(finding)
    describe = _BY_KIND.get(finding.kind or finding.verdict, _other)
    symptom = replace(describe(finding, edge), edge=edge)
    if finding.op.startswith("numpy."):
        symptom = replace(symptom, says=symptom.says.replace("PyTorch", "NumPy"))
    return _of_a_program(finding, symptom) if "steps" in finding.detail else symptom


def _of_a_program(finding: Finding, symptom: Symptom) -> Symptom:
    """Its steps are each right alone, so it is told by what they do together, or else by its error."""
    roles = sorted(set(finding.detail["steps"]) - {COMPUTATION})
    if finding.kind in ("raises", "accepts"):
        return replace(symptom, theme="A program raises", systemic=False)
    topic = f"Programs with {listed(roles)}" if roles else "Programs of plain computations"
    sign = f"{symptom.harm} {_when(finding)} {roles}"
    return replace(symptom, sign=sign, theme=topic, systemic=False)


def _of_a_module(finding: Finding) -> Symptom:
    """A module of a whole model, whose class is its topic."""
    detail = finding.detail
    harm: Harm = "silent wrong answer"
    what = {"backward": "has a wrong gradient", "training": "trains wrongly"}.get(
        detail.get("phase", ""), "gives wrong values"
    )
    if finding.verdict != "differ":
        harm, what = "crash", "never returns" if finding.verdict == "timeout" else "kills the process"
    elif finding.kind == "raises":
        harm, what = "refusal", f"fails: {first_sentences(finding.message, 120).rstrip('.')}"
    why = f": {detail['why']}" if "why" in detail and harm != "refusal" else ""
    return Symptom(harm, what + why, f"{harm} {gist(what)}{why}", detail["layer"])


def _given(edge: str) -> str:
    return f" given {_INPUTS.get(edge, edge)}" if edge else ""


def _of_gradient(finding: Finding) -> bool:
    return finding.failed_check in GRADIENT_CHECKS


def _when(finding: Finding) -> str:
    return {
        "output": "",
        "grad": " in its gradient",
        "backward": " in backward()",
        "gradgrad": " in its second-order gradient",
        "jvp": " in forward mode",
        "again": " when it is called again with another number",
    }.get(finding.failed_check, f" under {finding.failed_check}")


def _error_text(finding: Finding) -> str:
    return finding.message.partition("the reference rejects: ")[2] or finding.message


def _wording(finding: Finding) -> str:
    """The error without what is particular to its call."""
    return " ".join(gist(_error_text(finding)).replace(",", "").split())


def _crash(finding: Finding, edge: str) -> Symptom:
    verb = "never returns" if finding.verdict == "timeout" else "kills the process"
    theme = "Kills the process given an empty tensor" if (edge, finding.verdict) == ("empty", "crash") else ""
    # A kernel that overruns its memory crashes on whichever values come, but a missing check of shapes is its own bug.
    sign = f"{finding.verdict} {edge if edge in ('empty', '0-d') else ''}"
    return Symptom("crash", verb + _when(finding) + _given(edge), sign, theme)


def _raises(finding: Finding, edge: str) -> Symptom:
    error = first_sentences(
        finding.message.removeprefix("its docstring lists this device, but: "), 120
    ).rstrip(".")
    if finding.message.startswith("its docstring lists"):
        says = (
            f"has no {finding.device.upper()} kernel{_when(finding)}, though its docstring lists that device"
        )
        return Symptom("refusal", says, _wording(finding), "Lacks a kernel that its docstring promises")
    theme = f"Refuses {_INPUTS[edge]}" if edge in _REFUSED else ""
    if finding.failed_check in ("gradgrad", "jvp"):
        theme = f"Raises{_when(finding)}"
    says = f"raises{_when(finding)}{_given(edge) or _in_dtype(finding)}: {error}"
    # A restriction that only the gradient meets is on a call that the framework makes itself.
    stated = bool(_RESTRICTION.search(error)) and not _of_gradient(finding)
    # PyTorch often checks nothing of a number outside its documented range, and to refuse one is no fault.
    return Symptom(
        "convention" if edge == "odd-number" else "refusal", says, _wording(finding), theme, minor=stated
    )


def _accepts(finding: Finding, edge: str) -> Symptom:
    error = first_sentences(_error_text(finding).partition(": ")[2], 120).rstrip(".")
    says, sign = f"accepts what PyTorch rejects with: {error}", _wording(finding)
    if is_in_place(finding.op) and re.search("output with shape|desired output type", sign):
        theme = f"An in-place op does not check its result's {'shape' if 'shape' in sign else 'dtype'}"
        return Symptom("convention", says, f"{sign} {_form(finding)}", theme, systemic=True)
    return Symptom(
        "convention",
        says,
        sign,
        f"Accepts {'invalid arguments' if edge == 'invalid' else 'inputs that PyTorch rejects'}",
    )


def _form(finding: Finding) -> str:
    return "operator" if finding.op.endswith("__") else "method"


def _missing(finding: Finding, edge: str) -> Symptom:
    says = "leaves .grad None after backward()"
    return Symptom("silent wrong answer", says, "missing", "Leaves .grad None", systemic=True)


def _mutation(finding: Finding, edge: str) -> Symptom:
    if " is not changed" not in finding.message:
        how = (
            "changes its input wrongly"
            if "otherwise" in finding.message
            else "changes an input that PyTorch leaves alone"
        )
        return Symptom("silent wrong answer", how, how)
    says, in_place = f"leaves its tensor unchanged{_given(edge)}", is_in_place(finding.op)
    theme = "An in-place op leaves its tensor unchanged" * in_place
    return Symptom("silent wrong answer", says, "unchanged", theme, systemic=in_place and not edge)


def _numbers(finding: Finding) -> tuple[str, str]:
    """The worst element, and what it should be."""
    elements = finding.detail.get("elements")
    found = re.search(r"the worst, at \[.*?\], is (\S+), not (\S+)$", finding.message)
    return (
        (str(elements[0][1]), str(elements[0][2]))
        if elements
        else (found[1], found[2])
        if found
        else ("", "")
    )


def _example(finding: Finding) -> str:
    wrong, right = _numbers(finding)
    short = [
        f"{float(each):.8g}" if re.fullmatch(r"-?\d+\.\d+(e.*)?", each) else each for each in (wrong, right)
    ]
    return ": {} for {}".format(*(short if short[0] != short[1] else (wrong, right))) if wrong else ""


def _in_dtype(finding: Finding) -> str:
    is_index = _of_gradient(finding) and not is_inexact(finding.dtype)
    return f" in {finding.dtype}" if finding.dtype not in ("", "float32") and not is_index else ""


def _is_slight(finding: Finding) -> bool:
    if finding.kind != "value" or not re.search("[.e]", _numbers(finding)[0].lower().strip("truefals")):
        return finding.kind == "precision"
    absolute, relative = finding.detail.get("errors", {}).get(
        "value", (finding.detail.get("worst", math.inf), math.inf)
    )
    # Cancellation leaves a formula's small result all wrong, but an op that only picks elements has no such excuse.
    return relative < _SLIGHT or (
        "trigger" in finding.detail and float(absolute) < _SLIGHT_BY_DTYPE.get(finding.dtype, _SLIGHT)
    )


def _value(finding: Finding, edge: str) -> Symptom:
    if finding.failed_check == "backward" and is_in_place(finding.op) and finding.kind == "value":
        says = "is left out of the gradient that backward() gives"
        return Symptom(
            "silent wrong answer", says, "in place", "backward() ignores an in-place op", systemic=True
        )
    if _is_slight(finding):
        return _imprecision(finding, edge)
    if finding.failed_check == "backward":
        # Where the functional gradient is wrong too, this finding follows that one, and these words are not used.
        lacking = "stopped_in" in finding.detail
        says = f"gets a wrong gradient from backward(), {'though it has none' if lacking else 'and a right one otherwise'}"
        return Symptom(
            "silent wrong answer",
            says + _example(finding),
            says,
            "backward() gives a wrong gradient",
            systemic=True,
        )
    what = "has a wrong gradient" if _of_gradient(finding) else "gives wrong values"
    what = {
        "gradgrad": "has a wrong second-order gradient",
        "jvp": "has a wrong forward-mode derivative",
    }.get(finding.failed_check, what)
    where = "" if _of_gradient(finding) else _when(finding)
    says = f"{what}{where}{_given(edge) or _in_dtype(finding)}{_example(finding)}"
    family = "float" if finding.detail.get("in_float32") else dtype_class(finding.dtype)
    is_common = edge in _THEMES or (edge == "limits" and finding.dtype in INTEGERS)
    theme = f"{what.capitalize()}{_given(edge)}" if is_common else ""
    theme = what.capitalize() if finding.failed_check in ("gradgrad", "jvp") else theme
    return Symptom("silent wrong answer", says, f"value {edge or family}", theme)


def _imprecision(finding: Finding, edge: str) -> Symptom:
    relative = finding.detail.get("errors", {}).get(finding.kind or "", (0, math.inf))[1]
    if edge in ("tiny", "subnormal"):
        what = "loses precision near zero"
    elif finding.dtype == "float64" and relative < _FLOAT32_ROUNDING:
        what = "has only float32's accuracy in float64"
    else:
        says = f"is imprecise{_when(finding)}{_given(edge) or _in_dtype(finding)}{_example(finding)}"
        return Symptom("imprecision", says, "imprecise", "Is imprecise")
    return Symptom("imprecision", f"{what}{_when(finding)}{_example(finding)}", what, what.capitalize())


def _nonfinite(finding: Finding, edge: str) -> Symptom:
    wrong, right = ("NaN" if "nan" in each else "inf" if "inf" in each else "" for each in _numbers(finding))
    if not wrong and not right:
        # The reference's own element is not finite, and the referee has put the true number in its place.
        return _value(finding, edge)
    if right == "NaN" and edge == "nan":
        what = "drops a NaN"
    elif wrong == right == "inf":
        what = "gives an infinity of the wrong sign"
    else:
        what = "gives {} for {}".format(
            *({"": "a number", "inf": "an infinity"}.get(each, each) for each in (wrong, right))
        )
    says = what + _when(finding) + ("" if what == "drops a NaN" else _given(edge)) + _in_dtype(finding)
    return Symptom("silent wrong answer", says, f"{what} {edge}", what[0].upper() + what[1:] if edge else "")


def _shape(finding: Finding, edge: str) -> Symptom:
    theme = "Gives a wrong shape given an empty tensor" * (edge == "empty")
    return Symptom(
        "silent wrong answer", f"gives a wrong shape{_given(edge)}: {finding.message}", f"shape {edge}", theme
    )


def _dtype(finding: Finding, edge: str) -> Symptom:
    found = re.search(r" is (\w+), not (\w+)", finding.message)
    wrong, right = found.groups() if found else ("another dtype", "PyTorch's")
    what = (
        "a tangent"
        if finding.failed_check == "jvp"
        else "a gradient"
        if _of_gradient(finding)
        else "a result"
    )
    says = f"gives {what} in {wrong}, not {right}{_given(edge) if edge != 'complex' else ''}"
    if is_in_place(finding.op) and not _of_gradient(finding):
        theme = "An in-place op does not check its result's dtype"
        return Symptom("convention", says, f"dtype {_form(finding)}", theme, systemic=True)
    # An op that gives int32 for int64 does so whatever its input is.
    sign = "narrow integers" if {wrong, right} <= {*INTEGERS} else f"{wrong} for {right} {edge == 'mixed'}"
    if edge == "mixed":
        theme = "Promotes mixed dtypes otherwise"
    elif {wrong, right} <= {*INTEGERS}:
        theme = "Gives integers of another width"
    else:
        theme = f"Gives {what} in another dtype"
    return Symptom("convention", says, sign, theme)


def _default(finding: Finding, edge: str) -> Symptom:
    found = re.search("spelling out (.*?) mends it", finding.message)
    says = f"has another default than PyTorch's{f' {found[1]}' if found else ''}"
    return Symptom("porting hazard", says, says, "Has another default")


def _aliasing(finding: Finding, edge: str) -> Symptom:
    if "has memory of its own, where" not in finding.message:
        what = "returns a tensor that shares memory, where PyTorch's has its own"
        return Symptom(
            "silent wrong answer",
            f"{what}: {finding.message}",
            what,
            "Shares memory that PyTorch does not",
            minor=True,
        )
    # What a compiled function returns is a new tensor, whichever op made it.
    is_compiled = "eager" not in (finding.modes or [finding.mode])
    what = (
        "returns a copy where PyTorch returns a view or the tensor itself"
        + " from a compiled function" * is_compiled
    )
    return Symptom("convention", what, what, what[0].upper() + what[1:], systemic=is_compiled)


def _subnormal(finding: Finding, edge: str) -> Symptom:
    is_of_inputs = "takes subnormal inputs" in finding.message
    is_zero = is_of_inputs or not re.search("[1-9]", _numbers(finding)[0])
    topic = "Loses subnormal numbers" if is_zero else "Is imprecise among subnormal numbers"
    says = f"{topic.lower()}{_when(finding)}"
    if is_of_inputs:
        says = f"takes subnormal inputs for zero{_when(finding)}"
    elif is_zero:
        # Flushing is only one way to such a zero. Another is a mean whose count overflows float16.
        given = _given(edge) * (edge != "subnormal") + _in_dtype(finding)
        says = f"gives 0 for a subnormal number{_when(finding)}{given}{_example(finding)}"
    return Symptom("imprecision", says, f"{topic} {edge}", topic, minor=True)


def _other(finding: Finding, edge: str) -> Symptom:
    told = first_sentences(finding.message, 120).rstrip(".")
    says, theme = {
        "subgradient": (
            f"takes another gradient at a kink{_example(finding)}",
            "Takes another gradient at a kink",
        ),
        "triangle": (
            "puts its whole gradient in the triangle that it reads, where PyTorch uses both",
            "Puts the gradient of a matrix in one triangle",
        ),
        "zero-sign": (f"gives a zero the other sign{_when(finding)}", "Gives a zero the other sign"),
        "strides": (f"lays its result out otherwise: {told}", "Gives other strides than in eager mode"),
        "structure": (told, "Returns its results in another structure"),
        "capture": (f"is not captured as expected: {told}", "Is not captured as expected"),
    }.get(finding.kind or "", (f"differs{_when(finding)}: {told}", ""))
    sign = f"{finding.kind} {gist(finding.message) if finding.kind in ('structure', 'message') else ''}"
    return Symptom("refusal" if finding.kind == "capture" else "convention", says, sign, theme)


_BY_KIND = {
    "crash": _crash,
    "timeout": _crash,
    "raises": _raises,
    "accepts": _accepts,
    "missing": _missing,
    "mutation": _mutation,
    "value": _value,
    "precision": _value,
    "nonfinite": _nonfinite,
    "shape": _shape,
    "dtype": _dtype,
    "aliasing": _aliasing,
    "default": _default,
    "subnormal": _subnormal,
}
