"""A small classifier as it is really trained: on the batches of a DataLoader, with a schedule and clipped gradients."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

CLASSES = 5


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 6, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(6)
        self.hidden = nn.Linear(6 * 4 * 4, 16)
        self.head = nn.Linear(16, CLASSES)

    def forward(self, images):
        x = F.max_pool2d(F.relu(self.norm(self.conv(images))), 2)
        return self.head(F.relu(self.hidden(x.flatten(1))))


def make_model():
    return Net()


def make_inputs():
    labels = torch.randint(0, CLASSES, (40,))
    images = torch.randn(CLASSES, 1, 8, 8)[labels] + 2 * torch.randn(40, 1, 8, 8)
    return DataLoader(TensorDataset(images, labels), batch_size=16, shuffle=True)


def loss(output, labels):
    return F.cross_entropy(output, labels)


def make_optimizer(parameters):
    return torch.optim.AdamW(parameters, lr=0.01)


def make_scheduler(optimizer):
    return torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=200)


def clip_gradients(parameters):
    nn.utils.clip_grad_norm_(parameters, 1.0)
