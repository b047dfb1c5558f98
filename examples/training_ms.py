"""training.py, ported to MindSpore by hand."""

import mindspore as ms
from mindspore import nn, ops
from mindspore.experimental import optim

CLASSES = 5


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 6, 3, pad_mode="pad", padding=1)
        self.norm = nn.BatchNorm2d(6)
        self.pool = nn.MaxPool2d(2, 2)
        self.hidden = nn.Dense(6 * 4 * 4, 16)
        self.head = nn.Dense(16, CLASSES)

    def construct(self, images):
        x = self.pool(ops.relu(self.norm(self.conv(images))))
        return self.head(ops.relu(self.hidden(x.reshape(x.shape[0], -1))))


def make_model():
    return Net()


def loss(output, labels):
    return ops.cross_entropy(output, labels.astype(ms.int32))


def make_optimizer(parameters):
    return optim.AdamW(parameters, lr=0.01)


def make_scheduler(optimizer):
    return optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=200)


def clip_gradients(gradients):
    return ops.clip_by_global_norm(gradients, 1.0)
