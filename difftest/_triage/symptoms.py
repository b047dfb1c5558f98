"""Classifies a finding: what it looks like from outside, and how much harm it does.

Ids of causes are hashes of the signatures here, so those must never change. No report shows them, and titles.py has
the words that reports do show.
"""

import math
import re
from dataclasses import dataclass, replace
from enum import IntEnum

from difftest._data.arrays import COMPLEXES, INTEGERS, dtype_class
from difftest._data.calls import is_in_place, is_logical
from difftest._data.causes import Harm
from difftest._data.details import Detail
from difftest._data.failures import error_line
from difftest._data.findings import Finding
from difftest._data.gists import gist
from difftest._data.sentences import first_sentences
from difftest._plan.programs.roles import COMPUTATION, traits

# A wrong value is imprecise if it is off by less than this, in itself or as a share of the right one.
_SLIGHT = 2e-3
_SLIGHT_BY_DTYPE = {"float16": 5e-2, "bfloat16": 2e-1}
_HUGE = 1e30
_GROSS = 0.1  # a relative error of this size is no imprecision, however small the result
_FLOAT32_ROUNDING, _FLOAT64_ERROR = 1e-4, 1e-11
_RESTRICTION = re.compile(
    r"\b(must|should|can only|only supports?|can ?not|is incorrect|not supported|expect(s|ed)?)\b"
)
# Few programs meet these edges, or depend on what they get there.
_REMOTE_EDGES = (
    "odd-number",
    "limits",
    "subnormal",
    "tiny",
    "inf",
    "domain",
    "geometry",
    "small",
    "overflow",
)
SELDOM_USED = ("gradgrad", "jvp")
_WRONG: Harm = "silent wrong answer"
_CHECK_SIGNATURES = {
    "output": "",
    "grad": " in its gradient",
    "backward": " in backward()",
    "gradgrad": " in its second-order gradient",
    "jvp": " in forward mode",
    "again": " when it is called again with another number",
    "overlap": " when it is called again with inputs that overlap",
}
_PHASE_SIGNATURES = {
    "backward": "has a wrong gradient",
    "training": "trains wrongly",
    "generation": "generates wrongly",
}
_STAGE_SIGNATURES = {
    "backward": "its gradient",
    "making": "making the model",
    "probe": "on a small input, it",
}
_UNCHECKED_RESULT = "An in-place op does not check its result's {}"


@dataclass(frozen=True)
class Symptom:
    name: str  # titles.py has a wording for each
    harm: Harm
    signature: str  # the same for findings that look alike, whatever their op
    edge: str = ""  # it is empty for ordinary inputs
    minor: bool = False  # it ranks below others of its harm, as an error that states a restriction does
    systemic: str = ""  # names the cause, if that lies in code which all of a backend's ops go through


def symptom_of(finding: Finding) -> Symptom:
    # The edge that the call was found to need, or else that of the inputs at the wrong elements, says more than the sample's.
    detail = finding.detail
    edge = detail.get("needs", detail.get("trigger", finding.edge)) or "complex" * (
        finding.dtype in COMPLEXES
    )
    if finding.kind == "nonfinite" and "nan" in finding.worst_element[1]:
        edge = edge or "domain"  # Inputs at which PyTorch itself gives NaN are not ordinary.
    elif finding.kind == "nonfinite" and finding.dtype == "float16" and "inf" in finding.worst_element[0]:
        edge = edge or "overflow"
    if "layer" in detail:
        return _of_a_module(finding)
    if "leftover" in detail:
        return Symptom("leftover", _WRONG, "returns leftover memory", edge)
    symptom = _BY_KIND.get(finding.failure.name, _other)(finding, edge)
    edge = edge or symptom.edge
    is_remote = (
        symptom.harm in (_WRONG, "refusal") and bool({edge, finding.edge} & {*_REMOTE_EDGES}) and bool(edge)
    )
    # Few programs take further derivatives, and a reference's 16 bits are known to be coarse.
    is_remote |= symptom.harm == _WRONG and (
        finding.failed_check in SELDOM_USED
        or (detail.get("wrong") == "reference" and finding.dtype == "float16")
    )
    # A long sum in 16 bits is coarse in any framework, and few programs come near the largest float32.
    inputs = detail.get("input_ranges", {}).get(finding.kind or "", [])
    is_huge = bool(inputs) and min(map(abs, inputs)) > _HUGE and edge == "large"
    is_remote |= (
        is_huge or (finding.edge == "long" and finding.dtype in _SLIGHT_BY_DTYPE) or "seen_once" in detail
    )
    symptom = replace(symptom, edge=edge, minor=symptom.minor or is_remote)
    return _of_a_program(finding, symptom) if "steps" in finding.detail else symptom


def symptom_as_planned(finding: Finding, planned: Detail) -> Symptom:
    """Shrinking may leave a gross error only its last digit, so its size is taken from the call as it was planned."""
    sizes = (
        Detail(errors=planned["errors"], scale=planned.get("scale", 1)) if "errors" in planned else Detail()
    )
    return symptom_of(replace(finding, detail=finding.detail | sizes))


def step_roles(finding: Finding) -> list[str]:
    """What the steps of a program do besides computing."""
    return sorted(set(finding.detail["steps"]) - {COMPUTATION})


def number_classes(finding: Finding) -> list[str]:
    """Whether the worst element and its right value are each NaN, an infinity or a number."""
    numbers = finding.worst_element
    return ["NaN" if "nan" in text else "an infinity" if "inf" in text else "a number" for text in numbers]


def _of_a_program(finding: Finding, symptom: Symptom) -> Symptom:
    """The symptom of a program, whose steps are each right alone. Its error identifies it, or else their roles."""
    if finding.kind in ("raises", "accepts"):
        return replace(symptom, systemic="")
    check = _CHECK_SIGNATURES.get(finding.failed_check, f" under {finding.failed_check}")
    own = traits(finding.detail["steps"], finding.dtype, finding.failed_check)
    return replace(symptom, signature=f"{symptom.harm} {check} {own}", systemic="")


def _of_a_module(finding: Finding) -> Symptom:
    detail = finding.detail
    why = f": {detail['why']}" if "why" in detail else ""
    if finding.verdict != "differ":
        what = "never returns" if finding.verdict == "timeout" else "kills the process"
        return Symptom(f"module {finding.verdict}", "crash", f"crash {what}{why}")
    if finding.kind == "raises":
        stage = _STAGE_SIGNATURES.get(detail.get("raised_in", ""), "it")
        error = first_sentences(f"{stage} raises {error_line(detail)}", 120).rstrip(".")
        return Symptom("module raises", "refusal", f"refusal fails: {gist(error)}")
    phase = detail.get("phase", "forward")
    what = _PHASE_SIGNATURES.get(phase, "gives wrong values")
    return Symptom(f"module {phase}", _WRONG, f"{_WRONG} {what}{why}")


def _crash(finding: Finding, edge: str) -> Symptom:
    # A kernel that overruns its memory crashes on whichever values come, but a missing check of shapes is its own bug.
    return Symptom(finding.verdict, "crash", f"{finding.verdict} {edge if edge in ('empty', '0-d') else ''}")


def _without_commas(text: str) -> str:
    return " ".join(text.replace(",", "").split())


def _raises(finding: Finding, edge: str) -> Symptom:
    # What a message says that it got is particular to the call, in ways that no placeholder covers.
    signature = re.split(r" but g[eo]t\b", _without_commas(finding.failure.error))[0]
    signature = (
        "scalar" if edge == "scalar" and finding.detail.get("error_type") == "TypeError" else signature
    )
    if "promised_device" in finding.detail and "documented" not in finding.detail:
        return Symptom("no kernel", "refusal", signature)
    # A restriction that only the gradient meets is on a call that the framework makes itself, so it is no excuse.
    is_stated = _RESTRICTION.search(first_sentences(error_line(finding.detail), 120))
    # PyTorch often checks nothing of a number outside its documented range, and to refuse one is no fault.
    harm: Harm = "convention" if edge == "odd-number" else "refusal"
    return Symptom("raises", harm, signature, minor=bool(is_stated) and not finding.in_gradient)


def _accepts(finding: Finding, edge: str) -> Symptom:
    signature = _without_commas(gist(error_line(finding.detail)))
    if is_in_place(finding.op) and re.search("output with shape|desired output type", signature):
        unchecked = "shape" if "shape" in signature else "dtype"
        cause = _UNCHECKED_RESULT.format(unchecked)
        return Symptom(f"accepts {unchecked}", "convention", f"{signature} {_form(finding)}", systemic=cause)
    return Symptom("accepts", "convention", "scalar" if edge == "scalar" else signature)


def _form(finding: Finding) -> str:
    return "operator" if finding.op.endswith("__") else "method"


def _missing(finding: Finding, edge: str) -> Symptom:
    return Symptom("missing", _WRONG, "missing", systemic="Leaves .grad None")


def _mutation(finding: Finding, edge: str) -> Symptom:
    change = finding.detail.get("change")
    if change == "changed otherwise":
        return Symptom("wrong change", _WRONG, "changes its input wrongly")
    if change != "not changed":
        return Symptom("extra change", _WRONG, "changes an input that PyTorch leaves alone")
    cause = "An in-place op leaves its tensor unchanged" if is_in_place(finding.op) and not edge else ""
    return Symptom("unchanged", _WRONG, "unchanged", systemic=cause)


class Degree(IntEnum):
    IMPRECISE = 0
    WRONG_WHERE_SMALL = 1  # as cancellation leaves a formula's small results
    WRONG = 2


def degree_of(finding: Finding) -> Degree:
    """How far off a finding's numbers are."""
    detail, wrong = finding.detail, finding.worst_element[0]
    is_float = wrong not in ("True", "False") and re.search("[.e]", wrong)
    if finding.kind != "precision":
        if finding.kind != "value" or not is_float:
            return Degree.WRONG
        absolute, relative = detail.get("errors", {}).get("value", (detail.get("worst", math.inf), math.inf))
        # An op that is not elementwise may only pick its elements, so its error must be small beside the largest too.
        scale = min(detail.get("scale", 0), 1)
        is_cancelled = "scale" in detail and 1000 * scale < float(absolute) < _FLOAT32_ROUNDING
        scale = 1 if "trigger" in detail or is_cancelled else scale
        if relative >= _SLIGHT and float(absolute) >= scale * _SLIGHT_BY_DTYPE.get(finding.dtype, _SLIGHT):
            return Degree.WRONG
    return Degree.WRONG_WHERE_SMALL if relative_error(finding) >= _GROSS else Degree.IMPRECISE


def relative_error(finding: Finding) -> float:
    """That of the element which its reports show. It is 0 where there is none, or where the right value is 0."""
    try:
        wrong, right = map(complex, finding.worst_element)
        return abs(wrong - right) / abs(right)
    except (ValueError, ArithmeticError):
        return 0.0


def _value(finding: Finding, edge: str) -> Symptom:
    by_backward = finding.failed_check == "backward"
    if by_backward and is_in_place(finding.op) and finding.kind == "value":
        return Symptom("left out", _WRONG, "in place", systemic="backward() ignores an in-place op")
    if (degree := degree_of(finding)) is Degree.IMPRECISE:
        return _imprecision(finding, edge)
    if degree is Degree.WRONG_WHERE_SMALL:
        # It has the signature of the imprecision that it is the worst case of.
        return Symptom("small results", _WRONG, _imprecision(finding, edge).signature, "small", minor=True)
    if by_backward:
        # Where the functional gradient is wrong too, this finding joins that one's cause instead.
        lacking = "stopped_in" in finding.detail
        functional = "though it has none" if lacking else "and a right one otherwise"
        return Symptom(
            "backward without a gradient" if lacking else "backward",
            _WRONG,
            f"gets a wrong gradient from backward(), {functional}",
            systemic="backward() gives a wrong gradient",
        )
    is_as_float = finding.detail.get("in_float32") or (is_logical(finding.op) and finding.dtype != "bool")
    dtypes = "float" if is_as_float else dtype_class(finding.dtype)
    return Symptom("value", _WRONG, f"value {edge or dtypes}")


def _imprecision(finding: Finding, edge: str) -> Symptom:
    relative = finding.detail.get("errors", {}).get(finding.kind or "", (0, math.inf))[1]
    if edge in ("tiny", "subnormal"):
        return Symptom("near zero", "imprecision", "loses precision near zero")
    if finding.dtype == "float64" and _FLOAT64_ERROR < relative < _FLOAT32_ROUNDING:
        return Symptom("single precision", "imprecision", "has only float32's accuracy in float64")
    return Symptom("imprecise", "imprecision", "imprecise")


def _nonfinite(finding: Finding, edge: str) -> Symptom:
    wrong, right = number_classes(finding)
    if wrong == right == "a number":
        # The reference's own element is not finite, and the referee has put the true number in its place.
        return _value(finding, edge)
    if right == "NaN" and (edge == "nan" or (edge == "inf" and wrong == "a number")):
        # A NaN that is still there warns the user, wherever else it should be.
        return Symptom(
            "dropped nan", _WRONG, "drops a NaN nan", minor=finding.detail.get("manner") == "nan stays"
        )
    if wrong == right == "an infinity":
        return Symptom("sign of infinity", _WRONG, f"gives an infinity of the wrong sign {edge}")
    return Symptom("nonfinite", _WRONG, f"gives {wrong} for {right} {edge}")


def _shape(finding: Finding, edge: str) -> Symptom:
    return Symptom("shape", _WRONG, f"shape {edge}")


def _dtype(finding: Finding, edge: str) -> Symptom:
    wrong, right = finding.detail.get("found", "another dtype"), finding.detail.get("wanted", "PyTorch's")
    if is_in_place(finding.op) and not finding.in_gradient:
        cause = _UNCHECKED_RESULT.format("dtype")
        return Symptom("in-place dtype", "convention", f"dtype {_form(finding)}", systemic=cause)
    # An op that gives int32 for int64 does so whatever its input is.
    if {wrong, right} <= {*INTEGERS}:
        return Symptom("integer width", "convention", "narrow integers")
    return Symptom("dtype", "convention", f"{wrong} for {right} {edge == 'mixed'}")


def _default(finding: Finding, edge: str) -> Symptom:
    signature = f"has another default than PyTorch's {finding.detail.get('defaults', '')}"
    return Symptom("default", "porting hazard", signature.rstrip())


def _aliasing(finding: Finding, edge: str) -> Symptom:
    if finding.detail.get("found") != "":
        signature = "returns a tensor that shares memory, where PyTorch's has its own"
        # To hand back an input that needs no change is a shortcut, unless the op is there to copy.
        is_shortcut = "is_no_op" in finding.detail and not re.search("clone|copy", finding.op)
        return Symptom("shared memory", "convention" if is_shortcut else _WRONG, signature, minor=True)
    signature = "returns a copy where PyTorch returns a view or the tensor itself"
    if finding.in_eager_mode:
        return Symptom("copy", "convention", signature)
    # What a compiled function returns is a new tensor, whichever op made it.
    signature += " from a compiled function"
    return Symptom("compiled copy", "convention", signature, systemic="R" + signature[1:])


def _subnormal(finding: Finding, edge: str) -> Symptom:
    if "flushes_inputs" in finding.detail:
        # That is a setting of the thread, whichever kernel runs on it.
        return Symptom(
            "flushed inputs", "imprecision", "flushes", minor=True, systemic="Takes subnormal inputs for zero"
        )
    if not re.search("[1-9]", finding.worst_element[0]):
        return Symptom("zero for subnormal", "imprecision", f"Loses subnormal numbers {edge}", minor=True)
    return Symptom("subnormal", "imprecision", f"Is imprecise among subnormal numbers {edge}", minor=True)


def _other(finding: Finding, edge: str) -> Symptom:
    kind, detail, particulars = finding.failure.name, finding.detail, finding.failure.error
    if kind == "structure":
        particulars = gist(f"returns {detail.get('found')}, not {detail.get('wanted')}")
    return Symptom(kind, "refusal" if kind == "capture" else "convention", f"{kind} {particulars}")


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
