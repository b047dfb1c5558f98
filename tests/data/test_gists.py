import pytest

from difftest._data.gists import gist, masked

LONG = "RuntimeError: " + "the kernel could not be launched, " * 6


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("shape [2] of x is not sorted, got [3]", "shape [2] of x is out of memory, got [3]"),
        ("f(x) needs a square matrix (2, 3)", "f(x) needs a finite matrix (2, 3)"),
        ("For primitive[Add], x is bad", "For primitive[Tile], x is bad"),
        ("failed (no kernel)", "failed (null pointer)"),
        ("KeyError: ['weight']", "KeyError: ['bias']"),
        (LONG + "the stream is closed", LONG + "the pointer is null"),
        ("it belongs here", "it bes here"),
        ("on behalf of x", "on be of x"),
        ("needs a floating input", "needs a ing input"),
        ("the axis is doubled", "the axis is halfd"),
        ("needs a boolean", "needs a floatean"),
        ("ValueError: bad axis", "TypeError: bad axis"),
    ],
)
def test_different_errors_have_different_gists(first, second):
    assert gist(first) != gist(second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("cannot add [2, 3] and (4,)", "cannot add [] and (1, 5, 7)"),
        ("got [const vector]{2, 3}", "got [const vector]{}"),
        ("size torch.Size([2, 3])", "size torch.Size([0])"),
        ("cannot multiply (2x3 and 4x5)", "cannot multiply (1x1 and 20x7)"),
        ("shape (None, -1, 3) is open", "shape (2,) is open"),
        ("values [[1.5, nan], [-inf, 2e-08]]", "values [(1+2j)]"),
        ("must be positive, but got -1.5e-3", "must be positive, but got nan"),
        ("at 0x7f3a12bc", "at 0xdeadbeef"),
        ("Tensor[Float32] is refused", "Tensor[BFloat16] is refused"),
        ("kNumberTypeUInt8 is refused", "kNumberTypeBool is refused"),
        ("not implemented for 'Half'", "not implemented for 'ComplexDouble'"),
        ("not implemented for 'Int'", "not implemented for 'Long'"),
        ("got torch.FloatTensor", "got torch.DoubleTensor"),
        ("expected c10::Half", "expected float"),
        ("takes (torch.float32, torch.int64)", "takes (torch.bool,)"),
        ("types Float32, Int8, Bool", "types Float64"),
    ],
)
def test_errors_that_differ_in_numbers_shapes_and_dtypes_are_one(first, second):
    assert gist(first) == gist(second)


def test_a_masked_message_keeps_its_words():
    message = "For primitive[Tile], x[0] must be Float32,\n  but got (2, 3)"
    assert masked(message) == "For primitive[Tile], x# must be #, but got #"
