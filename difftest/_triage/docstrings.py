"""Reads an op's docstring, and picks what it says about a finding."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from difftest._data.findings import Finding

_MOST_QUOTES = 3
_SHARED_WORDS = 3
_COMMON_WORDS = {"must", "should", "input", "than", "tensor", "with", "that"}
_LONGEST_QUOTE = 400
_DTYPES = r"\b(?:b?float|u?int|complex)\d+\b.*(?:support|must|only)|(?:support|must|only|data type:).*\b(?:float|int)\d+\b"
# What a sentence has if it speaks of a trigger, or of a kind of difference.
_SPEAKS_OF = {
    "empty": r"\bempty\b|zero-size",
    "0-d": r"\b0-?d\b|zero[- ]dim|scalar tensor|(?:rank|dimension)s? of .*(?:less|greater) than|rank must be at least",
    "nan": r"\bnan\b.*(?:support|propagat|ignor|undefined)|(?:support|propagat|ignor).*\bnan\b",
    "inf": r"\binf\b.*support|support.*\binf\b",
    "index": r"\bnegative\b",
    "broadcast": r"broadcast|(?:must|should) have the same shape",
    "dtypes": r"same (?:data |d)?type|implicit type conversion",
    "dtype": _DTYPES,
    "precision": _DTYPES,
}


class Sentence(NamedTuple):
    section: str  # such as "Args" or "Raises"
    argument: str  # under "Args" or "Inputs", the one that it describes
    text: str


def sentences_of(documentation: str, device: str) -> Iterator[Sentence]:
    """Those about another device are left out."""
    text = re.sub(r":\w+:(?=`)|`|\*\*", "", re.split(r"\n\s*Examples?:", documentation)[0])
    parts = re.split(r"\n\s*(?:\.\. )?([A-Za-z ]+)::?(?=\n)", text)
    for heading, section in zip(["", *parts[1::2]], parts[::2], strict=True):
        argument = ""
        for sentence in re.split(r"(?<=\.)\s+(?![a-z])|\n\s*- |(?<=\.)\s*\n", section):
            words = re.sub(r" ([.,])(?!\S)", r"\1", " ".join(sentence.split()).removeprefix("- "))
            if re.search("Args|Inputs", heading) and (named := re.match(r"(\w+) \(", words)):
                argument = named[1]
            devices = re.match(r"(?:On )?((?:(?:Ascend|CPU|GPU)(?:/| and |, )?)+)(?<![ ,])[:, ]", words)
            if words and (not devices or device in devices[1].lower()):
                yield Sentence(heading, argument, words)


def default_of(name: str, sentences: Sequence[Sentence]) -> str:
    stated = (re.search(r"Default:? (.+?)\.?$", own.text) for own in sentences if own.argument == name)
    return next((match[1] for match in stated if match), "")


def quotes(finding: Finding, sentences: Sequence[Sentence]) -> list[str]:
    """What a maintainer would look up: the words on the trigger, and on the part of the result that differs."""
    kind, detail = finding.kind, finding.detail
    conditions = detail.get("conditions") or [detail.get("odd_argument", ["edge", finding.edge])]
    names = [condition[1] for condition in conditions if condition[0] in ("argument", "type")]
    names += re.findall(r"(\w+)=", detail.get("own_defaults", "")) + ["dtype"] * (kind == "dtype")
    if ["edge", "scalar"] in conditions:
        names += detail.get("parameters", [])[:2]
    found = [" ".join(own.text for own in sentences if own.argument == name) for name in names]
    error = {"raises": detail.get("error_type", ""), "accepts": "ValueError"}.get(kind or "")
    found += [
        own.text for own in sentences if own.text.startswith(f"{error}: ") and {*names} & {*own.text.split()}
    ]
    # The docstring may state the error's restriction in other words.
    words = set(re.findall(r"[a-z]{4,}", detail.get("error_text", "").lower())) - _COMMON_WORDS
    stated = (own.text for own in sentences if kind == "raises" and own.text.startswith(f"{error}: "))
    found += [
        text for text in stated if len(words & {*re.findall(r"[a-z]{4,}", text.lower())}) >= _SHARED_WORDS
    ]
    topics = [condition[condition[0] in ("edge", "sign")] for condition in conditions]
    # Which dtypes an op takes says nothing of a slight error in an ordinary one.
    topics += ["precision"] * (kind == "precision" and finding.dtype == "float64")
    for pattern in filter(None, map(_SPEAKS_OF.get, topics)):
        matching = (own for own in sentences if re.search(pattern, own.text, re.IGNORECASE))
        found += [f"{own.argument}: " * (own.argument not in own.text) + own.text for own in matching][:1]
    if kind in ("dtype", "shape", "structure") and not finding.in_gradient:
        returned = " ".join(own.text for own in sentences if own.section in ("Returns", "Outputs"))
        is_telling = kind == "structure" or re.search("type" if kind == "dtype" else "shape", returned)
        found += [f"Returns: {returned}"] * bool(returned and is_telling)
        found += [own.text for own in sentences if kind == "structure" and "return value" in own.text]
    return [text for text in dict.fromkeys(found) if 0 < len(text) <= _LONGEST_QUOTE][:_MOST_QUOTES]
