"""A model of independent branches. Each has something that a port may do otherwise, or get wrong."""

import dataclasses

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


@dataclasses.dataclass
class Output:
    loss: object = None
    values: object = None
    cache: object = None
    count: object = None


class Cache:
    pass


class Branch(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(8, 8)


class Attend(nn.Module):
    def forward(self, scores, mask, temperature):
        return (scores * temperature + mask).softmax(-1)


class Masking(Branch):
    def __init__(self):
        super().__init__()
        self.attend = Attend()

    def forward(self, x):
        mask = torch.full((6, 8), torch.finfo(x.dtype).min).triu(1)
        return self.attend(self.fc(x), mask=mask, temperature=x.cos())


class MaskedLogits(Branch):
    def forward(self, x):
        return self.fc(x).masked_fill(torch.arange(8) > 1, -1e9)


class Residual(Branch):
    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout(0.25)

    def forward(self, x):
        return x + self.drop(self.fc(x))


class Channels(Branch):
    def forward(self, x):
        return F.dropout2d(self.fc(x).reshape(3, 4, 2, 2), 0.5, self.training)


class Attention(Branch):
    def forward(self, x):
        heads = self.fc(x).reshape(1, 2, 3, 8)
        return F.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.25 * self.training)


class Norm(Branch):
    def forward(self, x):
        y = self.fc(x) * 30
        return y * torch.rsqrt(y.pow(2).mean(-1, True) + 1e-5)


class Gelu(Branch):
    def forward(self, x):
        return F.gelu(self.fc(x) / 5)


class Saturating(Branch):
    def forward(self, x):
        return torch.tanh(self.fc(x) * 6)


class HalfBuffer(Branch):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.arange(3).bfloat16())

    def forward(self, x):
        return self.fc(x)


class Faint(Branch):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.full((8,), 1e-7))

    def forward(self, x):
        return x + self.scale * self.fc(x)


class Tripled(nn.Module):
    def forward(self, x):
        return x * 3


class Reading(Branch):
    def forward(self, x):
        return self.fc(x) @ self.fc.weight


class Jitted(Residual):
    pass


class Checkpointed(Branch):
    def forward(self, x):
        return checkpoint(self.fc, x, use_reentrant=True)


class Listed(nn.Module):
    def __init__(self):
        super().__init__()
        self.factors = nn.ParameterList(nn.Parameter(torch.randn(8).bfloat16()) for _ in range(2))

    def forward(self, x):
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

    def forward(self, x):
        x = self.fc(x)
        values = [getattr(self, branch.__name__.lower())(x) for branch in BRANCHES]
        return Output(values=values, cache=Cache(), count=int(x.argmax()))


def make_model():
    return Branches()


def make_inputs():
    return {"x": torch.randn(6, 8)}
