"""Which of PyTorch's tensors each of a port's stands for."""

from collections import namedtuple

import pytest

from difftest._models.worker.matching import matched, matched_arguments
from difftest._models.worker.records import Leaf, ModuleCall, Opaque

A, B, C = (Leaf(name, (), "float32") for name in "abc")
CACHE = Opaque("Cache")
OUTPUT = Opaque("Output", {"loss": None, "logits": A, "cache": CACHE, "hidden": (B, C)})


def is_tensor(value):
    return isinstance(value, bytes)


@pytest.mark.parametrize(
    ("own", "expected", "places"),
    [
        ((b"a",), A, {"[0]": A}),
        (b"a", (A, None), {"": A}),
        ({"y": b"b", "x": b"a"}, {"x": A, "y": B}, {"['y']": B, "['x']": A}),
        ((b"a", (b"b", b"c")), OUTPUT, {"[0]": A, "[1][0]": B, "[1][1]": C}),
        ((b"a", [(b"k", b"v")], (b"b", b"c")), OUTPUT, {"[0]": A, "[2][0]": B, "[2][1]": C}),
        ((None, b"a", object(), (b"b", b"c")), OUTPUT, {"[1]": A, "[3][0]": B, "[3][1]": C}),
        ((b"a", b"b", b"c"), ((A, B), C), {"[0]": A, "[1]": B, "[2]": C}),
        (namedtuple("Pair", "y x")(b"b", b"a"), Opaque("Pair", {"x": A, "y": B}), {"[0]": B, "[1]": A}),
        ((b"a", b"more"), (A, None), {"[0]": A, "[1]": None}),
        ((b"a",), (A, B), {"[0]": A}),
    ],
)
def test_a_result(own, expected, places):
    assert matched(own, expected, is_tensor) == places


@pytest.mark.parametrize(
    ("args", "kwargs", "names", "leaves"),
    [
        ((b"a",), {"sin": b"c", "cos": b"b"}, "x sin cos", [A, C, B]),
        ((b"a", b"c", b"b"), {}, "x sin cos", [A, C, B]),
        ((b"a", b"b", b"c"), {}, "hidden first second", [A, B, C]),
        ((b"a", b"b", b"c", b"more"), {}, "x cos sin more", [A, B, C]),
        ((b"a", b"b", b"c"), {"cache": (b"k", b"v")}, "hidden cos sin", [A, B, C]),
    ],
)
def test_arguments(args, kwargs, names, leaves):
    keywords = {"cos": B, "sin": C, "cache": CACHE, "flag": True}
    call = ModuleCall("m#1", "m", None, "", (A,), keywords, {}, names=("x", "cos", "sin"))
    places = [*(f"[0][{index}]" for index in range(len(args))), *(f"[1][{name!r}]" for name in kwargs)]
    found = matched_arguments((args, kwargs), names.split(), call, is_tensor)
    assert found == dict(zip(places, leaves, strict=False))
