"""A right port of branches.py, which does much in its own way. Tests plant slips in its text."""

import mindspore as ms
from mindspore import nn, ops

ms.set_context(mode=ms.GRAPH_MODE, device_target="Ascend")


class Branch(nn.Cell):
    def __init__(self):
        super().__init__()
        self.fc = nn.Dense(8, 8)


class Attend(nn.Cell):
    def construct(self, scores, temperature, mask):
        return ops.softmax(scores * temperature + mask, -1)


class Masking(Branch):
    def __init__(self):
        super().__init__()
        self.attend = Attend()

    def construct(self, x):
        mask = ops.triu(ops.ones((6, 8)) * -65504, 1)
        return self.attend(self.fc(x), x.cos(), mask)


class MaskedLogits(Branch):
    def construct(self, x):
        return self.fc(x).masked_fill(ops.arange(8) > 1, -1e9)


class Residual(Branch):
    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout(p=0.25)

    def construct(self, x):
        return x + self.drop(self.fc(x))


class Channels(Branch):
    def construct(self, x):
        return ops.dropout2d(self.fc(x).reshape(3, 4, 2, 2), 0.5, self.training)


class Attention(Branch):
    def construct(self, x):
        heads = self.fc(x).reshape(1, 2, 3, 8)
        weights = ops.softmax(heads @ heads.swapaxes(-1, -2) / 8**0.5, -1)
        return ops.dropout(weights, 0.25, self.training) @ heads


class Norm(Branch):
    def construct(self, x):
        y = self.fc(x) * 30
        return y / ops.sqrt((y * y).mean(-1, True) + 1e-5)


class Gelu(Branch):
    def construct(self, x):
        return ops.gelu(self.fc(x) / 5, "none")


class Saturating(Branch):
    def construct(self, x):
        return ops.tanh(self.fc(x) * 6)


class HalfBuffer(Branch):
    def construct(self, x):
        return self.fc(x) * 1.0


class Faint(Branch):
    def __init__(self):
        super().__init__()
        self.scale = ms.Parameter(ops.ones(8))

    def construct(self, x):
        return x + self.scale * self.fc(x * 1)


class Tripled(nn.Cell):
    def construct(self, x):
        return x * 3

    def bprop(self, x, out, gradient):
        return (gradient * 3,)


class Reading(Branch):
    def construct(self, x):
        return self.fc(x) @ self.fc.weight


class Jitted(Residual):
    @ms.jit
    def construct(self, x):
        return self.drop(self.fc(x)) + x


class Checkpointed(Branch):
    def __init__(self):
        super().__init__()
        self.recompute()

    def construct(self, x):
        return self.fc(x)


class Listed(nn.Cell):
    def __init__(self):
        super().__init__()
        self.factors = ms.ParameterTuple(
            ms.Parameter(ms.Tensor([1.0] * 8, ms.bfloat16), name) for name in "ab"
        )

    def construct(self, x):
        return x * self.factors[0].float() + self.factors[1].float()


BRANCHES = (
    *(Masking, MaskedLogits, Residual, Channels, Attention, Norm, Gelu, Saturating, HalfBuffer, Faint),
    *(Tripled, Reading, Jitted, Checkpointed, Listed),
)


class Branches(Branch):
    def __init__(self):
        super().__init__()
        for branch in BRANCHES:
            setattr(self, branch.__name__.lower(), branch())

    def construct(self, x):
        x = self.fc(x)
        return [getattr(self, branch.__name__.lower())(x) for branch in BRANCHES], int(x.argmax())


def make_model():
    return Branches()
