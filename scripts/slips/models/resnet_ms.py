"""resnet.py on MindSpore."""

import mindspore as ms
from mindspore import nn, ops
from mindspore.experimental import optim

DTYPE = ms.float32
DROPOUT = 0.2


class Block(nn.Cell):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride=stride, pad_mode="pad", padding=1, dtype=DTYPE)
        self.bn1 = nn.BatchNorm2d(outputs, eps=1e-5, momentum=0.9)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, pad_mode="pad", padding=1, dtype=DTYPE)
        self.bn2 = nn.BatchNorm2d(outputs, eps=1e-5, momentum=0.9)
        self.relu = nn.ReLU()
        self.shortcut = None
        if stride > 1:
            self.shortcut = nn.SequentialCell(
                nn.AvgPool2d(2, stride=2), nn.Conv2d(inputs, outputs, 1, has_bias=True, dtype=DTYPE)
            )

    def construct(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        if self.shortcut is not None:
            x = self.shortcut(x)
        return self.relu(y + x)


class ResNet(nn.Cell):
    def __init__(self):
        super().__init__()
        self.stem = nn.SequentialCell(
            nn.Conv2d(3, 4, 3, stride=2, pad_mode="pad", padding=1, dtype=DTYPE),
            nn.BatchNorm2d(4, eps=1e-5, momentum=0.9),
            nn.LeakyReLU(alpha=0.01),
            nn.MaxPool2d(3, stride=2, pad_mode="pad", padding=1),
        )
        self.blocks = nn.SequentialCell(Block(4, 4, 1), Block(4, 8, 2))
        self.dropout = nn.Dropout2d(p=DROPOUT)
        self.fc = nn.Dense(8, 5, dtype=DTYPE)

    def construct(self, images):
        x = self.dropout(self.blocks(self.stem((images - 0.45) / 0.225)))
        return self.fc(ops.mean(x, (2, 3)))


def make_model():
    return ResNet()


def loss(output):
    labels = ms.Tensor([4, 0, 2, 1], ms.int32)
    return ops.cross_entropy(output.astype(ms.float32), labels, reduction="mean", label_smoothing=0.1)


def make_optimizer(parameters):
    return optim.SGD(parameters, lr=0.1, momentum=0.9, weight_decay=1e-4, nesterov=True)
