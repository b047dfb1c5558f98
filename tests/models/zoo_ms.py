"""A right port of zoo.py. Tests plant slips in its text."""

from mindspore import nn, ops
from mindspore.experimental import optim

TARGET = ops.zeros((4, 3))


class Zoo(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 4, 3, pad_mode="valid", has_bias=True)
        self.batch = nn.BatchNorm2d(4, momentum=0.9)
        self.leaky = nn.LeakyReLU(0.01)
        self.pool = nn.MaxPool2d(2, stride=2)
        self.line = nn.Conv1d(4, 4, 3, pad_mode="pad", padding=1, has_bias=True)
        self.norm = nn.LayerNorm((9,), epsilon=1e-5)
        self.mlp = nn.SequentialCell(nn.Dense(9, 8), nn.GELU(False), nn.Dropout(p=0.1), nn.Dense(8, 3))

    def construct(self, images, scale):
        x = self.pool(self.leaky(self.batch(self.conv(images))))
        x = self.norm(self.line(x.reshape(4, 4, -1)) * scale)
        return {"scores": self.mlp(x).mean(1), "features": x}


def make_model():
    return Zoo()


criterion = nn.SmoothL1Loss(reduction="mean")


def loss(output):
    return criterion(output["scores"], TARGET)


def make_optimizer(parameters):
    return optim.AdamW(parameters, lr=0.01)
