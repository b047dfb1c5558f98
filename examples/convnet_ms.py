"""convnet.py, ported to MindSpore by hand. Each argument that convnet.py lacks undoes a default that differs."""

import mindspore as ms
from mindspore import nn, ops

CHANNELS, WIDTH = 3, 8


class Residual(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(WIDTH, WIDTH, 3, pad_mode="pad", padding=1)
        self.norm = nn.BatchNorm2d(WIDTH, momentum=0.9)

    def construct(self, x):
        return ops.relu(x + self.norm(self.conv(x)))


class ConvNet(nn.Cell):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(CHANNELS, WIDTH, 3, pad_mode="pad", padding=1, has_bias=True)
        self.pool = nn.MaxPool2d(2, stride=2)
        self.residual = Residual()
        self.dropout = nn.Dropout(p=0.2)
        self.head = nn.Dense(WIDTH, CHANNELS)

    def construct(self, images):
        x = ops.leaky_relu(self.stem(images), alpha=0.01)
        x = self.residual(self.pool(x))
        return self.head(self.dropout(x.mean(axis=(2, 3))))


def make_model():
    return ConvNet()


def loss(output):
    return ops.cross_entropy(output, (ops.arange(output.shape[0]) % CHANNELS).astype(ms.int32))


def make_optimizer(parameters):
    return nn.SGD(parameters, learning_rate=0.1, momentum=0.9)
