"""A ResNet with a pool in its shortcut, and with dropout of whole channels."""

import torch
from torch import nn
from torch.nn import functional

DTYPE = torch.float32
DROPOUT = 0.2


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.shortcut = None
        if stride > 1:
            self.shortcut = nn.Sequential(nn.AvgPool2d(2), nn.Conv2d(inputs, outputs, 1))

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        if self.shortcut is not None:
            x = self.shortcut(x)
        y += x
        return self.relu(y)


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4), nn.LeakyReLU(), nn.MaxPool2d(3, 2, 1)
        )
        self.blocks = nn.Sequential(Block(4, 4, 1), Block(4, 8, 2))
        self.dropout, self.fc = nn.Dropout2d(DROPOUT), nn.Linear(8, 5)

    def forward(self, images):
        x = self.dropout(self.blocks(self.stem((images - 0.45) / 0.225)))
        return self.fc(x.mean((2, 3)))


def make_model():
    model = ResNet()
    # MindSpore's kernel takes a half-precision input only with these in float32.
    for layer in model.modules():
        if isinstance(layer, (nn.Conv2d, nn.Linear)):
            layer.to(DTYPE)
    return model


def make_inputs():
    return (torch.rand(4, 3, 16, 16).to(DTYPE),)


def loss(output):
    return functional.cross_entropy(output.float(), torch.tensor([4, 0, 2, 1]), label_smoothing=0.1)


def make_optimizer(parameters):
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9, weight_decay=1e-4, nesterov=True)
