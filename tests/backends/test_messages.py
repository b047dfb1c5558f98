import pytest

from difftest._data.outcomes import Outcome
from difftest_backends.ms import messages


@pytest.mark.parametrize(
    ("message", "lacking"),
    [
        ("For primitive [PowTensorScalar], 'input' type is not supported, 'input' type: Complex128", True),
        ("For primitive[Lerp], the input[start] supports types: Float16, Float32, BFloat16.", True),
        (
            "'`Tensor.add_` is an in-place operation and is not supported to use in MindSpore static graph mode.",
            True,
        ),
        ("The kernel Atan2Ext unregistered.", True),
        ("For primitive[NextAfter], the input type must be same.", False),
        ("InferType is not implemented,because it is not supported in Graph mode", True),
        ("under graph-mode, when `training` is True, `running_mean` is only allow 'None' yet.", True),
        ("The name 'u' is not defined, or not supported in graph mode.", False),
        ("For Svd, the input can not be a empty tensor", False),
        ("For 'StridedSliceGrad, 6 input memory out of bounds.", False),
    ],
)
def test_lack_of_support_is_told_from_a_failure(message, lacking):
    assert Outcome("raised", message=message, error_type="TypeError").matches(messages.UNSUPPORTED) == lacking
