"""A program written against a release keeps working: its names, signatures, flags and samples still hold."""

import json
from pathlib import Path

import pytest

from promises.surface import surface

RELEASED = json.loads((Path(__file__).parent / "42c7319/surface.json").read_text())


@pytest.fixture(scope="module")
def current():
    return surface()


def positional(parameters):
    return [each for each in parameters if each.startswith("positional")]


def takes_every_call_of(old, new):
    """Whether `new` has each parameter of `old`, in its place and with its default, and demands no other."""
    in_place = positional(new)[: len(positional(old))] == positional(old)
    added = set(new) - set(old)
    return in_place and set(old) <= set(new) and all("=" in each or each.startswith("var") for each in added)


def test_every_public_name_keeps_its_signature(current):
    names = current["names"]
    assert RELEASED["names"].keys() - names.keys() == set()
    broken = {
        name: names[name]
        for name, old in RELEASED["names"].items()
        if not takes_every_call_of(old, names[name])
    }
    assert broken == {}


def test_every_command_and_flag_stays_with_its_default(current):
    assert set(RELEASED["flags"]) - set(current["flags"]) == set()


def test_samples_keep_their_ids_and_values(current):
    assert RELEASED["samples"].items() - current["samples"].items() == set()


@pytest.mark.parametrize(
    ("new", "compatible"),
    [
        (["positional_or_keyword x", "positional_or_keyword y=1", "keyword_only z=2"], True),
        (["positional_or_keyword x", "positional_or_keyword y=1", "keyword_only z"], False),
        (["positional_or_keyword x", "positional_or_keyword z=2", "positional_or_keyword y=1"], False),
        (["positional_or_keyword x", "positional_or_keyword y=2"], False),
        (["positional_or_keyword x"], False),
    ],
)
def test_a_break_is_told_from_an_addition(new, compatible):
    assert takes_every_call_of(["positional_or_keyword x", "positional_or_keyword y=1"], new) == compatible
