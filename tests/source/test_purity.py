"""Which steps the cache may keep. No framework runs here."""

import pytest

from difftest._data.calls import Call
from difftest._data.steps import Step
from difftest._plan.catalogue import Catalogue
from difftest._source.purity import is_pure

CALL = Call("a", "sin")


@pytest.mark.parametrize(
    "fields",
    [
        {"spelling": "__import__('mine').f(x)"},
        {"spelling": "eval('x + 1')"},
        {"spelling": "mine.sin(x)"},
        {"spelling": "x * float(open('scale').read())"},
        {"spelling": "x * float(torch.os.environ['SCALE'])"},
        {"spelling": "x * np.loadtxt('scale')"},
        {"spelling": "x * torch.load('scale')"},
        {"spelling": "torch.ops.mine.sin"},
        {"spelling": "getattr(torch, 'load')('scale')"},
        {"spelling": "torch.sin.__globals__['x']"},
        {"spelling": "[open for open in (1,)] and open('scale')"},
        {"spelling": "x + torch.rand_like(x)"},
        {"spelling": "torch.set_default_dtype(torch.float64) or x"},
        {"spelling": "x * k", "params": "x, k=__import__('mine').K"},
        {"through": "y * __import__('mine').K"},
        {"function": "def op(x):\n    import mine\n    return mine.sin(x)"},
        {"function": "def op(x):\n    torch.sin = torch.cos\n    return x"},
        {"inner": (Step(CALL), Step(CALL, spelling="mine.sin"))},
        {"call": Call("a", "load")},
    ],
    ids=str,
)
def test_what_may_reach_beyond_its_inputs_is_not_pure(fields):
    assert not is_pure(Step(**{"call": CALL, "params": "x", **fields}))


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"spelling": "torch.nn.functional.relu"},
        {"spelling": "np.arcsinh(x).astype(x.dtype) * max(k, 1)", "params": "x, k=-inf"},
        {"spelling": "tuple(part.sum() for part in x.unbind())"},
        {"through": "y[0].abs()"},
        {"function": "def op(input):\n    y = torch.sin(input)\n    return y * 2"},
    ],
    ids=str,
)
def test_arithmetic_and_tensor_ops_are_pure(fields):
    assert is_pure(Step(**{"call": CALL, "params": "x", **fields}))


def test_the_catalogues_formulas_are_pure():
    impure = [
        (case.name, text)
        for case in Catalogue([]).cases.values()
        for given in (*case.spellings.get("numpy", ()), case.formula)
        if (text := getattr(given, "text", given))
        and not is_pure(Step(CALL, spelling=text, params=case.params))
    ]
    assert not impure
