"""Reading a docstring in MindSpore's style."""

import pytest

from difftest import array
from difftest._data.calls import Call
from difftest._data.findings import Finding
from difftest._triage.docstrings import default_of, quotes, sentences_of
from difftest._triage.documented import warning_of

DOCSTRING = """
    Blends two tensors.

    Note:
        - On Ascend, the supported dtypes are float16 and bfloat16.
        - On CPU, the supported dtypes are float16 and float32.

    Args:
        input (Tensor): The tensor. It cannot be empty.
        width (int, optional): The width. Default: ``3`` .

            - Ascend: It must be non-negative.
            - CPU/GPU: It must be positive.
        shift (float): It should be non-negative. Default ``0.5`` .

    Returns:
        Tensor, whose dtype is float32.

    Raises:
        TypeError: If `width` is not an int.
        ValueError: If `width` is even.

    Examples:
        >>> blend(x, width=-1)
"""
ON_CPU = list(sentences_of(DOCSTRING, "cpu"))


def finding(kind, dtype="float32", **detail):
    fields = {"id": "f", "op": "blend", "sample": "s", "backend": "ms", "device": "cpu", "mode": "eager"}
    fields |= {"check": "output", "verdict": "differ", "spelling": "ops.blend"}
    return Finding.from_json({**fields, "kind": kind, "dtype": dtype, "detail": detail})


def test_defaults():
    assert [default_of(name, ON_CPU) for name in ("width", "shift", "input")] == ["3", "0.5", ""]


@pytest.mark.parametrize(
    ("given", "starts"),
    [
        (finding("value"), []),
        (finding("value", conditions=[["edge", "empty"]]), ["input: It cannot be empty."]),
        (finding("precision", "float64"), ["On CPU, the supported"]),
        (finding("precision"), []),
        (finding("dtype"), ["Returns: Tensor, whose dtype"]),
        (finding("shape"), []),
        (
            finding("raises", error_type="ValueError", conditions=[["argument", "width", "2"]]),
            ["width (int, optional): The width. Default: 3. CPU/GPU: It must be positive.", "ValueError: If"],
        ),
    ],
)
def test_only_what_speaks_of_the_finding_is_quoted(given, starts):
    found = quotes(given, ON_CPU)
    assert len(found) == len(starts) and all(map(str.startswith, found, starts)), found


@pytest.mark.parametrize(
    ("device", "arguments", "is_documented"),
    [
        ("cpu", (0, 1.0), True),
        ("ascend", (0, 1.0), False),
        ("ascend", (-1, 1.0), True),
        ("cpu", (1, 0.0), False),
        ("cpu", (1, -0.5), True),
        ("cpu", (1, 1.0), False),
    ],
)
def test_a_refusal_is_documented_if_a_number_breaks_a_stated_bound(device, arguments, is_documented):
    call, names = Call("", "blend", (array([1.0]), *arguments)), ("input", "width", "shift")
    refusal = finding("raises", error_type="RuntimeError", error_text="no kernel")
    assert bool(warning_of(refusal, call, names, list(sentences_of(DOCSTRING, device)))) is is_documented
