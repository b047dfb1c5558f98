"""The words for a cause: its title and its topic. No id, class or group depends on them."""

import re

from difftest._data.arrays import INTEGERS
from difftest._data.calls import is_in_place, is_layer
from difftest._data.findings import DEPENDENT, UNSTABLE, Finding
from difftest._data.sentences import first_sentences, listed
from difftest._triage.symptoms import Symptom, number_classes, relative_error, step_roles, symptom_of
from difftest._triage.trigger_words import EDGES, argument_words, input_words, subject_words, trigger_words

_ACCEPTS = "accepts {trigger_or_call}, which {reference} rejects"
_OTHER_DTYPE = "gives {result} in {found}, not {wanted}{comma}{trigger}"
_UNCHECKED = "an in-place op does not check its result's "
_BACKWARD = "gets a wrong gradient from backward(), "
_COPY = "returns a copy where {reference} returns a view or the tensor itself"
# For each symptom: what completes "ops.tanh on ms ...", and its topic. `_blanks` fills both in.
_WORDING = {
    "crash": ("kills the process{when}{trigger}", "kills the process{given}"),
    "timeout": ("never returns{when}{trigger}", ""),
    "leftover": ("returns leftover memory{as_gradient}{trigger}", "returns leftover memory"),
    "no kernel": (
        "lacks a {device} kernel{for_what}{trigger}, though its docstring lists that device",
        "lacks a kernel that its docstring promises",
    ),
    "raises": ("raises {error}{when}{trigger}", "refuses {edge}"),
    "accepts": (_ACCEPTS, "accepts {rejected}"),
    "accepts shape": ("accepts an operand that is larger than the tensor it writes to", _UNCHECKED + "shape"),
    "accepts dtype": ("accepts a result that the dtype of its tensor cannot hold", _UNCHECKED + "dtype"),
    "missing": ("leaves .grad None after backward()", "leaves .grad None"),
    "wrong change": ("changes its input wrongly{trigger}", ""),
    "extra change": ("changes an input that {reference} leaves alone{comma}{trigger}", ""),
    "unchanged": ("{unchanged}", "an in-place op leaves its tensor unchanged"),
    "left out": ("is left out of the gradient that backward() gives", "backward() ignores an in-place op"),
    "backward": (_BACKWARD + "and a right one otherwise", "backward() gives a wrong gradient"),
    "backward without a gradient": (_BACKWARD + "though it has none", "backward() gives a wrong gradient"),
    "value": ("{wrong}", "{is_wrong}{given}"),
    "small results": ("{small}{at}", "is wrong where its result is small"),
    "near zero": ("loses precision{when} near zero{dtype}", "loses precision near zero"),
    "single precision": (
        "has only float32's accuracy{when} in float64",
        "has only float32's accuracy in float64",
    ),
    "imprecise": ("{is_off}{when}{at}", "is imprecise"),
    "dropped nan": ("{dropped_nan}", "drops a NaN"),
    "sign of infinity": (
        "gives an infinity of the wrong sign{when}{trigger}",
        "gives an infinity of the wrong sign",
    ),
    "nonfinite": ("gives {classes}{when}{trigger}", "gives {classes}"),
    "shape": ("{wrong_shape}", "gives a wrong shape{given}"),
    "dtype": (_OTHER_DTYPE, "gives {result} in another dtype"),
    "integer width": (_OTHER_DTYPE, "gives integers of another width"),
    "in-place dtype": (_OTHER_DTYPE, _UNCHECKED + "dtype"),
    "default": ("{default}", "has another default"),
    "shared memory": (
        "returns memory that it shares{trigger}, where {reference} makes a copy",
        "shares memory that {reference} does not",
    ),
    "copy": (_COPY + "{comma}{trigger}", _COPY),
    "compiled copy": (_COPY + " from a compiled function", _COPY + " from a compiled function"),
    "flushed inputs": ("takes subnormal inputs for zero{when}", "loses subnormal numbers"),
    # Flushing is only one way to such a zero. Another is a mean whose count overflows float16.
    "zero for subnormal": (
        "gives 0 in place of a subnormal number{when}{trigger}",
        "loses subnormal numbers",
    ),
    "subnormal": ("is imprecise among subnormal numbers{when}", "is imprecise among subnormal numbers"),
    "subgradient": (
        "takes another gradient at a kink than {reference}{comma}{trigger}",
        "takes another gradient at a kink",
    ),
    "triangle": (
        "puts its whole gradient in the triangle that it reads, where {reference} uses both",
        "puts the gradient of a matrix in one triangle",
    ),
    "zero-sign": ("gives a zero the other sign{when}{trigger}", "gives a zero the other sign"),
    "strides": (
        "gives its result other strides than in eager mode",
        "gives other strides than in eager mode",
    ),
    "structure": (
        "returns {found}, where {reference} returns {wanted}{comma}{trigger}",
        "returns its results in another structure",
    ),
    "message": ("raises another error than the declared one{when}", ""),
    "capture": ("is not captured as expected", "is not captured as expected"),
    "module crash": ("kills the process{why}", ""),
    "module timeout": ("never returns{why}", ""),
    "module raises": ("raises {error}{raised_in}", ""),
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
_CHECKS = {
    "output": "",
    "grad": " in its gradient",
    "backward": " in backward()",
    "gradgrad": " in its second-order gradient",
    "jvp": " in forward mode",
    "again": " when it is called again with another number",
    "overlap": " when it is called again with inputs that overlap",
}
_DERIVATIVES = {
    "grad": "gradient",
    "backward": "gradient",
    "gradgrad": "second-order gradient",
    "jvp": "forward-mode derivative",
}
_MANNERS = {
    "zero": "gives a {noun} of zero",
    "negated": "gives its {noun} the wrong sign",
    "doubled": "doubles its {noun}",
    "halved": "halves its {noun}",
    "conjugated": "conjugates its {noun}",
    "wrapped": "keeps a narrow dtype in which its {noun} overflows",
    "indices": "gives wrong indices",
    "rounded": "cuts its {noun} to a whole number",
}
_MOST_ULPS = 1e5  # a larger count says nothing to a reader
_STAGES = {"backward": " in its gradient", "making": " when the model is made", "probe": " on a small input"}


def title(finding: Finding, symptom: Symptom) -> str:
    """For a list that may hold several backends."""
    device = "" if finding.device == "cpu" else f"'s {finding.device}"
    return _sentence(finding, symptom, f"on {finding.backend}{device}")


def headline(finding: Finding, symptom: Symptom | None = None) -> str:
    """For the framework's own tracker."""
    place = {"gpu": "on a GPU", "ascend": "on Ascend"}.get(finding.device, "")
    return _sentence(finding, symptom or symptom_of(finding), place)


def _sentence(finding: Finding, symptom: Symptom, place: str) -> str:
    blanks = _blanks(finding, symptom.edge)
    predicate = _WORDING.get(symptom.name, _OTHERWISE)[0].format_map(blanks)
    mode = "" if finding.in_eager_mode else f"in {finding.all_modes[0]} mode"
    after = " when it is called repeatedly" if "repeated" in finding.detail else " after earlier calls"
    after *= finding.label == DEPENDENT
    how_often = "sometimes" if finding.label == UNSTABLE else ""
    both = f", and {blanks['reference']} is wrong there too" * (finding.detail.get("wrong") == "both")
    return " ".join(f"{finding.subject} {place} {mode} {how_often} {predicate}{after}{both}".split())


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


def _off_by(finding: Finding) -> str:
    if (error := relative_error(finding)) >= 0.01:
        return f"is off by {error:.0%}"
    ulps = finding.detail.get("ulps")
    if ulps and ulps > _MOST_ULPS and error:
        return f"has a relative error of {error:.0e}"
    return f"is off by up to {float(f'{ulps:.2g}'):,.0f} ULPs" if ulps else "is imprecise"


def _default(finding: Finding, reference: str) -> str:
    theirs, own = (finding.detail.get(name, "") for name in ("defaults", "own_defaults"))
    return (
        f"defaults to {own}, where {reference} has {theirs}"
        if own
        else f"has another default than {reference}'s {theirs}"
    )


def _blanks(finding: Finding, edge: str) -> dict[str, str]:
    detail, check = finding.detail, finding.failed_check
    when, trigger = _CHECKS.get(check, f" under {check}"), trigger_words(finding, edge)
    where = "" if finding.in_gradient else when
    noun = _DERIVATIVES.get(check, "loss" if re.search("(?i)loss|entropy|kl_div", finding.op) else "result")
    if check in ("grad", "backward") and any(detail.get("path", ())) and "with_respect_to" in detail:
        trigger = f" with respect to {detail['with_respect_to']}{',' * bool(trigger)}{trigger}"
    is_wrong = f"has a wrong {noun}" if finding.in_gradient else "gives wrong values"
    wrong = _MANNERS.get(detail.get("manner", ""), is_wrong).format(noun=noun) + where + trigger
    wrong = f"never updates its weights{trigger}" if "never_updates" in detail else wrong
    if (
        is_layer(finding.op)
        and "Norm" in finding.op
        and not finding.in_gradient
        and any(detail.get("path", ()))
    ):
        wrong = f"leaves wrong running statistics{trigger}"
    reference = detail.get("reference", "NumPy" if finding.op.startswith("numpy.") else "PyTorch")
    dropped_nan = f"gives a number in place of NaN{when}{trigger}"
    if trigger == f" for {EDGES['nan']}":
        stays = detail.get("manner") == "nan stays"
        dropped_nan = (
            f"spreads a NaN input less than {reference} does" if stays else "turns a NaN input into a number"
        ) + when
    ignores = detail.get("manner") == "ignored" and f"ignores {argument_words(detail['conditions'][0])}{when}"
    is_in_an_argument = detail.get("where", "input 0") != "input 0" or not is_in_place(finding.op)
    return {
        "when": when,
        "as_gradient": f" as its {noun}" * finding.in_gradient,
        "for_what": f" for its {noun}" * finding.in_gradient,
        "trigger": trigger,
        "comma": "," * bool(trigger),
        "trigger_or_call": subject_words(finding, edge),
        "at": input_words(finding) or trigger,
        "edge": EDGES.get(edge, edge),
        "given": f" given {EDGES.get(edge, edge)}" * bool(edge),
        "dtype": f" in {finding.dtype}" * (finding.dtype not in ("", "float32")),
        "reference": reference,
        "rejected": "invalid arguments" if edge == "invalid" else "inputs that the reference rejects",
        "dropped_nan": dropped_nan,
        "is_off": _off_by(finding),
        "is_wrong": is_wrong,
        "wrong": ignores or wrong,
        "wrong_shape": ignores or f"gives its {noun} a wrong shape{where}{trigger}",
        "small": f"gives 0 in place of a small {noun}"
        if detail.get("manner") == "zero"
        else f"is far off where its {noun} is small",
        "unchanged": (
            "does not update a tensor that it should" if is_in_an_argument else "leaves its tensor unchanged"
        )
        + trigger,
        "result": f"its {_DERIVATIVES.get(check, 'result')}",
        "device": finding.device.upper(),
        "classes": " in place of ".join(number_classes(finding)),
        "found": detail.get("found", "another dtype"),
        "wanted": detail.get("wanted", "the reference's"),
        "default": _default(finding, reference),
        "why": f": {detail['why']}" if "why" in detail else "",
        "error": detail.get("error_type") or "an error",
        "raised_in": _STAGES.get(detail.get("raised_in", ""), ""),
        "brief": first_sentences(finding.message, 120).rstrip("."),
    }
