"""Finds the sentence in an op's docstring that warns of a difference.

A sentence counts only if it speaks of what is particular to the failing call. Nothing excuses a crash or a hang.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

from difftest._data.arrays import is_inexact
from difftest._data.calls import Call
from difftest._data.findings import Finding
from difftest._triage.arguments import arguments_of
from difftest._triage.docstrings import Sentence

_SAME = r"(?:must|should) (?:have|be|be of) the same"
_NOT = r"(?:not supported|(?:can ?not|must not|should not) be)"
_POSITIVE = r"(?:an? )?positive|greater than (?:zero|0)\b"
_NOT_NEGATIVE = r"(?:an? )?non-?negative|(?:greater than or equal to|equal to or greater than) (?:zero|0)\b"
_RANK = {"rank", "dim", "dims", "dimension", "dimensions", "shape", "d"}
_DEMANDS = {"int", "float", "tuple", "bool", "tensor"}
_COMMON_WORDS = {"input", "x", "the", "shape", "type", "length", "dimension", "rank"}


def warning_of(finding: Finding, call: Call, names: Sequence[str], docstring: Sequence[Sentence]) -> str:
    """`names` are those of the op's positional parameters."""
    if finding.verdict != "differ":
        return ""
    sentences = list(map(_with_its_heading, docstring))
    for pattern in _warnings_that_fit(finding, call):
        for sentence in sentences:
            if re.search(pattern, sentence, re.IGNORECASE):
                return sentence
    is_refusal = finding.kind == "raises" and not finding.in_gradient
    stated = (sentence for sentence in sentences if _restricts(sentence, finding))
    return next(itertools.chain(stated, _broken_bounds(call, names, docstring)), "") if is_refusal else ""


def _with_its_heading(sentence: Sentence) -> str:
    """Some sentences say nothing without it."""
    if sentence.section == "Args" and re.search(r"(?i)\bonly\b.*\bsupport", sentence.text):
        return f"Args: {sentence.argument}: {sentence.text}"
    return "Returns: " * (sentence.section == "Returns") + sentence.text


def _broken_bounds(call: Call, names: Sequence[str], docstring: Sequence[Sentence]) -> Iterator[str]:
    """The sentences that forbid one of the call's numbers for its sign."""
    for argument in arguments_of(call, names):
        if type(argument.value) not in (int, float) or not argument.value <= 0 or not argument.name:
            continue
        demand = _POSITIVE if argument.value == 0 else f"{_POSITIVE}|{_NOT_NEGATIVE}"
        for sentence in docstring:
            if sentence.argument == argument.name and re.search(
                rf"(?:must|should) be (?:{demand})", sentence.text
            ):
                yield f"{argument.name}: {sentence.text}"


def _restricts(sentence: str, finding: Finding) -> bool:
    """Whether the sentence states the restriction that the error does: both name the same thing, and the same bound."""
    error_type, text = finding.detail.get("error_type", ""), finding.detail.get("error_text", "")
    if not re.match(rf"{error_type}: If |Args: .*\b(?i:only)\b.*\bsupport|.* must be divisible", sentence):
        return False
    demand = re.split(r"\bbut\b", text)[0].partition("]")[2] or re.split(r"\bbut\b", text)[0]
    words, stated = (
        set(re.findall(r"[a-z_]+|\d+", re.sub(r"\.0f?\b|[a-z]\w*[123]d\b", "", part.lower())))
        for part in (demand, sentence)
    )
    argument = re.match(r"(?:Args: |\w+Error: If (?:the )?(?:(?:data |d)?type of )?)(\w+)", sentence)
    is_same_thing = bool(argument and argument[1].lower() in words - _COMMON_WORDS) or (
        words & _RANK and stated & _RANK
    )
    bounds = {word for word in words & stated if word.isdigit()} or words & stated & _DEMANDS
    return bool(is_same_thing and bounds) or "divisible" in words & stated


def _warnings_that_fit(finding: Finding, call: Call) -> Iterator[str]:
    arrays, raises = call.arrays, finding.kind == "raises"
    operands = [given for given in arrays[:2] if is_inexact(given.dtype) == is_inexact(arrays[0].dtype)]
    shapes = {operand.shape for operand in operands if operand.size}
    if len(shapes) > 1 and finding.kind in ("value", "shape", "raises"):
        yield rf"\w+ and \w+ {_SAME} shape|^other\b.*{_SAME} shape|broadcast.* {_NOT}|not support broadcast"
    if len({operand.dtype for operand in operands}) > 1 and raises:
        yield rf"{_SAME} (?:shape and )?(?:data )?d?type|TypeError: If .*d?types? .*(?:not the same|different)"
    if raises and any(not given.size for given in arrays):
        yield rf"{_NOT} (?:an? )?empty|Error: If .* is (?:an )?empty"
    if raises and arrays and not arrays[0].shape:
        yield r"Error: If .*(?:dimension|rank|length of shape).* less than \d|(?:dimension|rank).* greater than"
    if finding.kind in ("value", "shape", "structure"):
        for name, value in call.kwargs.items():
            yield rf"^The argument {name} is not supported, and is taken for (?!{re.escape(repr(value)[:20])}\.)"
    if "promised_device" in finding.detail:
        # The docstring may take the device back for one of the call's arguments.
        for name in call.kwargs:
            yield rf"only (?:the )?Ascend.*\b{name}\b|\b{name}\b.*only (?:\w+ ){{0,3}}Ascend|^CPU.*\b{name}\b.* must be"
    if finding.kind == "precision":
        yield r"loss of (?:accuracy|precision)|(?:accuracy|precision) (?:loss|error|degradation)"
    if finding.kind == "dtype" and not finding.in_gradient and "found" in finding.detail:
        yield rf"^Returns: .*\b{finding.detail['found']}\b"
    if finding.edge == "nan":
        yield rf"NaN.* {_NOT}|not support.* NaN"
