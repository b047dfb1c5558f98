"""The words for a cause: its title and its topic. No id, class or group depends on them."""

import re

from difftest._data.arrays import INTEGERS, is_inexact
from difftest._data.calls import is_in_place
from difftest._data.failures import error_line
from difftest._data.findings import UNSTABLE, Finding
from difftest._data.sentences import first_sentences, listed
from difftest._triage.symptoms import Symptom, number_classes, step_roles

_ACCEPTS = "accepts what PyTorch rejects with: {error_text}"
_OTHER_DTYPE = "gives {result} in {found}, not {wanted}{given_real}"
_UNCHECKED = "an in-place op does not check its result's "
_BACKWARD = "gets a wrong gradient from backward(), "
_COPY = "returns a copy where PyTorch returns a view or the tensor itself"
# For each symptom: what completes "ops.tanh on ms ...", and its topic. `_blanks` fills both in.
_WORDING = {
    "crash": ("kills the process{when}{given}", "kills the process{given}"),
    "timeout": ("never returns{when}{given}", ""),
    "no kernel": (
        "has no {device} kernel{when}, though its docstring lists that device",
        "lacks a kernel that its docstring promises",
    ),
    "raises": ("raises{when}{inputs}: {error}", "refuses {edge}"),
    "accepts": (_ACCEPTS, "accepts {rejected}"),
    "accepts shape": (_ACCEPTS, _UNCHECKED + "shape"),
    "accepts dtype": (_ACCEPTS, _UNCHECKED + "dtype"),
    "missing": ("leaves .grad None after backward()", "leaves .grad None"),
    "wrong change": ("changes its input wrongly", ""),
    "extra change": ("changes an input that PyTorch leaves alone", ""),
    "unchanged": ("leaves its tensor unchanged{given}", "an in-place op leaves its tensor unchanged"),
    "left out": ("is left out of the gradient that backward() gives", "backward() ignores an in-place op"),
    "backward": (_BACKWARD + "and a right one otherwise{example}", "backward() gives a wrong gradient"),
    "backward without a gradient": (
        _BACKWARD + "though it has none{example}",
        "backward() gives a wrong gradient",
    ),
    "value": ("{is_wrong}{where}{inputs}{example}", "{is_wrong}{given}"),
    "near zero": ("loses precision near zero{when}{example}", "loses precision near zero"),
    "single precision": (
        "has only float32's accuracy in float64{when}{example}",
        "has only float32's accuracy in float64",
    ),
    "imprecise": ("is imprecise{when}{inputs}{example}", "is imprecise"),
    "dropped nan": ("drops a NaN{when}{dtype}", "drops a NaN"),
    "sign of infinity": (
        "gives an infinity of the wrong sign{when}{given}{dtype}",
        "gives an infinity of the wrong sign",
    ),
    "nonfinite": ("gives {classes}{when}{given}{dtype}", "gives {classes}"),
    "shape": ("gives a wrong shape{given}: {message}", "gives a wrong shape{given}"),
    "dtype": (_OTHER_DTYPE, "gives {result} in another dtype"),
    "integer width": (_OTHER_DTYPE, "gives integers of another width"),
    "in-place dtype": (_OTHER_DTYPE, _UNCHECKED + "dtype"),
    "default": ("has another default than PyTorch's {defaults}", "has another default"),
    "shared memory": (
        "returns a tensor that shares memory, where PyTorch's has its own: {message}",
        "shares memory that PyTorch does not",
    ),
    "copy": (_COPY, _COPY),
    "compiled copy": (_COPY + " from a compiled function", _COPY + " from a compiled function"),
    "flushed inputs": ("takes subnormal inputs for zero{when}", "loses subnormal numbers"),
    # Flushing is only one way to such a zero. Another is a mean whose count overflows float16.
    "zero for subnormal": (
        "gives 0 for a subnormal number{when}{given_normal}{dtype}{example}",
        "loses subnormal numbers",
    ),
    "subnormal": ("is imprecise among subnormal numbers{when}", "is imprecise among subnormal numbers"),
    "subgradient": ("takes another gradient at a kink{example}", "takes another gradient at a kink"),
    "triangle": (
        "puts its whole gradient in the triangle that it reads, where PyTorch uses both",
        "puts the gradient of a matrix in one triangle",
    ),
    "zero-sign": ("gives a zero the other sign{when}", "gives a zero the other sign"),
    "strides": ("lays its result out otherwise: {brief}", "gives other strides than in eager mode"),
    "structure": ("{brief}", "returns its results in another structure"),
    "capture": ("is not captured as expected: {brief}", "is not captured as expected"),
    "module crash": ("kills the process{why}", ""),
    "module timeout": ("never returns{why}", ""),
    "module raises": ("fails: {brief}", ""),
    "module forward": ("gives wrong values{why}", ""),
    "module backward": ("has a wrong gradient{why}", ""),
    "module training": ("trains wrongly{why}", ""),
    "module generation": ("generates wrongly{why}", ""),
}
_OTHERWISE = ("differs{when}: {brief}", "")
# These symptoms have their topic only on edge inputs that many ops mishandle alike. Elsewhere the op is the topic.
_COMMON_EDGES = {
    "crash": ("empty",),
    "shape": ("empty",),
    "raises": ("empty", "0-d", "mixed", "scalar", "odd-number", "geometry", "out"),
    "value": ("complex", "empty", "nan", "odd-number", "geometry", "long", "shared", "out"),
}
_EDGES = {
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
_CHECKS = {
    "output": "",
    "grad": " in its gradient",
    "backward": " in backward()",
    "gradgrad": " in its second-order gradient",
    "jvp": " in forward mode",
    "again": " when it is called again with another number",
}
_WRONG_DERIVATIVES = {
    "grad": "has a wrong gradient",
    "gradgrad": "has a wrong second-order gradient",
    "jvp": "has a wrong forward-mode derivative",
}


def title(finding: Finding, symptom: Symptom) -> str:
    predicate = _WORDING.get(symptom.name, _OTHERWISE)[0].format_map(_blanks(finding, symptom.edge))
    if finding.op.startswith("numpy."):
        predicate = predicate.replace("PyTorch", "NumPy")
    device = "" if finding.device == "cpu" else f"'s {finding.device}"
    mode = "" if finding.in_eager_mode else f"in mode {finding.all_modes[0]}"
    how_often = "sometimes" if finding.label == UNSTABLE else ""
    return " ".join(
        f"{_subject(finding)} on {finding.backend}{device} {mode} {how_often} {predicate}".split()
    )


def topic(finding: Finding, symptom: Symptom) -> str:
    """The heading that it shares with causes in other ops. It is empty where the op itself is the topic."""
    if layer := finding.detail.get("layer"):
        return layer
    if "steps" in finding.detail:
        if finding.kind in ("raises", "accepts"):
            return "A program raises"
        roles = step_roles(finding)
        return f"Programs with {listed(roles)}" if roles else "Programs of plain computations"
    text = _topic_template(finding, symptom).format_map(_blanks(finding, symptom.edge))
    return text if text.startswith("backward()") else text[:1].upper() + text[1:]


def _topic_template(finding: Finding, symptom: Symptom) -> str:
    name, edge = symptom.name, symptom.edge
    if finding.failed_check in ("gradgrad", "jvp") and name in ("raises", "value"):
        return "raises{when}" if name == "raises" else "{is_wrong}"
    if edge == "mixed" and name in ("dtype", "integer width"):
        return "promotes mixed dtypes otherwise"
    has_topic = True
    if name in _COMMON_EDGES:
        overflows = (name, edge) == ("value", "limits") and finding.dtype in INTEGERS
        has_topic = edge in _COMMON_EDGES[name] or overflows
    elif name in ("nonfinite", "sign of infinity"):
        has_topic = bool(edge)
    elif name == "unchanged":
        has_topic = is_in_place(finding.op)
    return _WORDING.get(name, _OTHERWISE)[1] if has_topic else ""


def _blanks(finding: Finding, edge: str) -> dict[str, str]:
    detail, check = finding.detail, finding.failed_check
    when = _CHECKS.get(check, f" under {check}")
    given = f" given {_EDGES.get(edge, edge)}" if edge else ""
    # In a gradient, an integer input is only an index, so its dtype says nothing.
    is_plain = finding.dtype in ("", "float32") or (finding.in_gradient and not is_inexact(finding.dtype))
    dtype = "" if is_plain else f" in {finding.dtype}"
    return {
        "when": when,
        "where": "" if finding.in_gradient else when,
        "edge": _EDGES.get(edge, edge),
        "given": given,
        "given_real": "" if edge == "complex" else given,
        "given_normal": "" if edge == "subnormal" else given,
        "dtype": dtype,
        "inputs": given or dtype,
        "rejected": "invalid arguments" if edge == "invalid" else "inputs that PyTorch rejects",
        "is_wrong": _WRONG_DERIVATIVES.get(check, "gives wrong values"),
        "result": "a tangent" if check == "jvp" else "a gradient" if finding.in_gradient else "a result",
        "device": finding.device.upper(),
        "example": _example(*finding.worst_element),
        "classes": " for ".join(number_classes(finding)),
        "found": detail.get("found", "another dtype"),
        "wanted": detail.get("wanted", "PyTorch's"),
        "defaults": detail.get("defaults", ""),
        "why": f": {detail['why']}" if "why" in detail else "",
        "error": _brief(error_line(detail)),
        "error_text": _brief(detail.get("error_text", "")),
        "message": finding.message,
        "brief": _brief(finding.message),
    }


def _brief(text: str) -> str:
    return first_sentences(text, 120).rstrip(".")


def _example(wrong: str, right: str) -> str:
    """The two numbers in 8 digits, unless they then look the same."""
    short = [
        f"{float(text):.8g}" if re.fullmatch(r"-?\d+\.\d+(e.*)?", text) else text for text in (wrong, right)
    ]
    return ": {} for {}".format(*(short if short[0] != short[1] else (wrong, right))) if wrong else ""


def _subject(finding: Finding) -> str:
    """The name that the backend's users know the op by. A spelling that is a whole expression is too long."""
    if layer := finding.detail.get("layer"):
        return f"{finding.op} ({layer})"
    if steps := finding.detail.get("steps"):
        return f"A program ({', '.join(steps)})"
    name = re.fullmatch(r"(\w+(?:\.\w+)+)(\([^()]*\))?", finding.spelling)
    return name[1] if name and not name[1].startswith("input.") else finding.op
