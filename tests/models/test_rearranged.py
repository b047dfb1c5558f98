"""A tensor that a port holds in another order, or broadcast, is a fault only if something depends on that."""

import pytest

pytestmark = pytest.mark.slow

NET = """\
import torch
from torch import nn
class Router(nn.Module):
    def forward(self, x):
        order = (x[:, 0] > 0).long().argsort(stable=True)
        return order, x[order, 1]
class Positions(nn.Module):
    def forward(self, x):
        return x[:1] * 2
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.router, self.positions = nn.Linear(8, 8), Router(), Positions()
        self.expert, self.left, self.right = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 8)
    def forward(self, x):
        if torch.rand([]) < 0.1 and self.training:
            return x
        x = self.fc(x)
        order, gates = self.router(x)
        routed = (self.expert(x[order]) * gates[:, None])[order.argsort()]
        return routed + self.positions(x), self.left(x), self.right(x)
def make_model():
    return Net().eval()
def make_inputs():
    return (torch.randn(6, 8),)
"""
PORT = """\
import mindspore as ms, numpy as np
from mindspore import nn
def rows(x, order):
    return ms.ops.gather(x, order, 0)
REVERSED = ms.Tensor(np.arange(6)[::-1].copy())
class Router(nn.Cell):
    def construct(self, x):
        order = ms.Tensor(np.lexsort((-np.arange(6), x.asnumpy()[:, 0] > 0)))
        return order, rows(x[:, 1], order)
class Positions(nn.Cell):
    def construct(self, x):
        return ms.ops.tile(x[:1] * 2, (6, 1))
class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.fc, self.router, self.positions = nn.Dense(8, 8), Router(), Positions()
        self.expert, self.left, self.right = nn.Dense(8, 8), nn.Dense(8, 8), nn.Dense(8, 8)
    def construct(self, x):
        x = self.fc(x)
        order, gates = self.router(x)
        back = ms.Tensor(order.asnumpy().argsort())
        routed = rows(self.expert(rows(x, order)) * gates[:, None], back)
        left, right = (rows(layer(rows(x, REVERSED)), REVERSED) for layer in (self.left, self.right))
        return routed + self.positions(x), left, right
def make_model():
    return Net().set_train(False)
"""


@pytest.mark.parametrize(
    ("right", "slip", "guilty"),
    [
        ("", "", []),
        ("rows(x[:, 1], order)", "x[:, 1]", ["router"]),
        ("rows(layer(rows(x, REVERSED)), REVERSED)", "layer(rows(x, REVERSED))", [""]),
    ],
)
def test_an_order_is_harmless_only_where_it_is_undone(cli, right, slip, guilty):
    cli.write({"net.py": NET, "port.py": PORT.replace(right, slip)})
    done = cli(
        "model", "net.py", "--port", "ms=port.py", "--backends", "ms,torch", "--steps", 1, "--out", "run"
    )
    assert done.returncode == bool(guilty), done.stdout + done.stderr
    assert cli.json("run/model.json")["backends"]["ms"]["guilty"] == guilty
