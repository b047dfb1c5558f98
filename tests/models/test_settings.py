"""Real layers and optimizers: a right port has no setting that differs, and a wrong one has just the wrong setting."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from difftest._models.reasons import differing_class, differing_settings
from difftest._models.worker.records import Module

# PyTorch's layer, MindSpore's, the input's shape, and how each reason starts.
LINE, IMAGE, VOLUME = (2, 4, 8), (2, 4, 8, 8), (2, 4, 8, 8, 8)
LAYERS = [
    ("MaxPool1d(3, 2, 1)", "nn.MaxPool1d(3, 2, 'pad', 1)", LINE),
    ("MaxPool1d(2)", "nn.MaxPool1d(2, 2)", LINE),
    ("MaxPool2d(3, 2, 1)", "nn.MaxPool2d(3, 2, 'pad', 1)", IMAGE),
    ("MaxPool2d((3, 2), (2, 1), (1, 0), 2)", "nn.MaxPool2d((3, 2), (2, 1), 'pad', (1, 0), 2)", IMAGE),
    ("MaxPool2d(3, 1, 1)", "nn.MaxPool2d(3, 1, 'same')", IMAGE),
    ("MaxPool2d(2, ceil_mode=True)", "nn.MaxPool2d(2, 2, 'same')", (2, 4, 7, 7)),
    ("MaxPool2d(2)", "mint.nn.MaxPool2d(2, 2)", IMAGE),
    ("MaxPool3d(3, 2, (1, 0, 1))", "nn.MaxPool3d(3, 2, 'pad', (1, 0, 1))", VOLUME),
    ("MaxPool2d(3, 2, 1)", "nn.MaxPool2d(3, 2, 'same')", IMAGE, "padding is 'same', PyTorch's is 1"),
    ("MaxPool2d(3, 2, 1)", "nn.MaxPool2d(3, 2, 'same')", (2, 4, 7, 7)),
    ("MaxPool2d(3, 2, 1)", "nn.MaxPool2d(3, 1, 'pad', 1)", IMAGE, "stride is 1, PyTorch's is 2"),
    ("MaxPool2d(2)", "nn.MaxPool2d(2, (1, 2))", IMAGE, "stride is (1, 2), PyTorch's is 2"),
    ("MaxPool2d(3, 2, ceil_mode=True)", "nn.MaxPool2d(3, 2)", IMAGE, "ceil_mode is False"),
    ("MaxPool1d(2, dilation=2)", "nn.MaxPool1d(2, 2)", LINE, "dilation is 1, PyTorch's is 2"),
    ("MaxPool3d(3, 1, 1)", "nn.MaxPool3d(3, 1)", VOLUME, "padding is 0, PyTorch's is 1"),
    ("AvgPool1d(3, 2, 1)", "nn.AvgPool1d(3, 2, 'pad', 1)", LINE),
    ("AvgPool2d(2)", "nn.AvgPool2d(2, 2)", IMAGE),
    ("AvgPool2d(2)", "mint.nn.AvgPool2d(2)", IMAGE),
    ("AvgPool2d(3, 2, (1, 0), True, False, 3)", "nn.AvgPool2d(3, 2, 'pad', (1, 0), True, False, 3)", IMAGE),
    ("AvgPool3d(3, 2, 1)", "nn.AvgPool3d(3, 2, 'pad', 1)", VOLUME),
    ("AvgPool2d(3, 1, 1)", "nn.AvgPool2d(3, 1, 'same')", IMAGE, "count_include_pad is False"),
    ("AvgPool2d(3, 1, 1)", "nn.AvgPool2d(3, 1, 'pad', (1, 0))", IMAGE, "padding is (1, 0), PyTorch's is 1"),
    ("AvgPool2d(2, divisor_override=3)", "nn.AvgPool2d(2, 2)", IMAGE, "divisor_override is None"),
    ("AvgPool2d(2)", "nn.MaxPool2d(2, 2)", IMAGE, "it is MaxPool2d, PyTorch's is AvgPool2d"),
    ("AdaptiveAvgPool2d(1)", "nn.AdaptiveAvgPool2d((1, 1))", IMAGE),
    ("AdaptiveAvgPool2d((2, None))", "nn.AdaptiveAvgPool2d((3, None))", IMAGE, "output_size is (3, None)"),
    ("LPPool2d(2, 3)", "nn.LPPool2d(2, 3, 3)", IMAGE),
    ("Conv1d(4, 4, 3, 2, 1)", "nn.Conv1d(4, 4, 3, 2, 'pad', 1)", LINE),
    ("Conv1d(4, 4, 3, padding=2, dilation=2)", "nn.Conv1d(4, 4, 3, dilation=2)", LINE),
    ("Conv1d(4, 4, 3, padding=2)", "nn.Conv1d(4, 4, 3)", LINE, "padding is 'same', PyTorch's is 2"),
    ("Conv1d(4, 4, 3, padding=1)", "Derived(4, 4, 3)", LINE),
    ("Conv1d(4, 4, 3, 2, 1)", "Derived(4, 4, 3, 1, 'pad', 1)", LINE, "stride is 1, PyTorch's is 2"),
    ("Conv2d(4, 4, 3)", "Odd()", IMAGE),
    ("Conv2d(4, 4, 1)", "nn.Conv2d(4, 4, 1)", IMAGE),
    ("Conv2d(4, 4, 2, 2)", "nn.Conv2d(4, 4, 2, 2)", IMAGE),
    ("Conv2d(4, 4, (3, 5), padding=(1, 2))", "nn.Conv2d(4, 4, (3, 5))", IMAGE),
    ("Conv2d(4, 4, 3, 1, (1, 2), groups=2)", "nn.Conv2d(4, 4, 3, 1, 'pad', (1, 1, 2, 2), group=2)", IMAGE),
    ("Conv2d(4, 4, 3, padding='same')", "nn.Conv2d(4, 4, 3, 1, 'pad', 1)", IMAGE),
    ("Conv2d(4, 4, 3, padding='valid')", "nn.Conv2d(4, 4, 3, 1, 'valid')", IMAGE),
    ("Conv2d(4, 4, 3, padding=1)", "mint.nn.Conv2d(4, 4, 3, padding='same')", IMAGE),
    ("Conv2d(4, 4, 3, 2, 1)", "nn.Conv2d(4, 4, 3, 2)", IMAGE, "padding is 'same', PyTorch's is 1"),
    (
        "Conv2d(4, 4, 3, 1, (1, 2))",
        "nn.Conv2d(4, 4, 3, 1, 'pad', (1, 2, 1, 2))",
        IMAGE,
        "padding is (1, 2, 1, 2)",
    ),
    ("Conv2d(4, 4, 3, 1, 1, padding_mode='reflect')", "nn.Conv2d(4, 4, 3)", IMAGE, "padding_mode is 'zeros'"),
    ("Conv3d(4, 4, 3, 1, (1, 0, 2))", "nn.Conv3d(4, 4, 3, 1, 'pad', (1, 1, 0, 0, 2, 2))", VOLUME),
    ("Conv3d(4, 4, 3, padding=1)", "nn.Conv3d(4, 4, 3)", VOLUME),
    ("ConvTranspose1d(4, 4, 4, 2, 1)", "nn.Conv1dTranspose(4, 4, 4, 2, 'pad', 1)", LINE),
    ("ConvTranspose2d(4, 4, 4, 2, 1)", "nn.Conv2dTranspose(4, 4, 4, 2)", IMAGE),
    ("ConvTranspose2d(4, 4, 3, 2, 1, 1)", "nn.Conv2dTranspose(4, 4, 3, 2, 'pad', (1, 0, 1, 0))", IMAGE),
    (
        "ConvTranspose2d(4, 4, 3, 2, 1, 1)",
        "nn.Conv2dTranspose(4, 4, 3, 2, 'pad', 1)",
        IMAGE,
        "output_padding is 0",
    ),
    ("ConvTranspose2d(4, 4, 3, 2)", "nn.Conv2dTranspose(4, 4, 3, 2)", IMAGE, "padding is 'same'"),
    (
        "ConvTranspose3d(4, 4, 3, 2, 1, 1)",
        "nn.Conv3dTranspose(4, 4, 3, 2, 'pad', 1, output_padding=1)",
        VOLUME,
    ),
    ("BatchNorm1d(4)", "nn.BatchNorm1d(4)", LINE),
    ("BatchNorm2d(4, momentum=0.01)", "mint.nn.BatchNorm2d(4, momentum=0.01)", IMAGE),
    (
        "BatchNorm2d(4, track_running_stats=False)",
        "nn.BatchNorm2d(4, 1e-5, 0.5, use_batch_statistics=True)",
        IMAGE,
    ),
    ("BatchNorm2d(4, momentum=None)", "nn.BatchNorm2d(4)", IMAGE, "momentum is 0.1, PyTorch's is None"),
    (
        "BatchNorm3d(4)",
        "nn.BatchNorm3d(4, momentum=0.1)",
        VOLUME,
        "momentum is 0.9, PyTorch's is 0.1 (MindSpore's",
    ),
    ("GroupNorm(2, 4)", "nn.GroupNorm(4, 4)", IMAGE, "num_groups is 4, PyTorch's is 2"),
    ("LayerNorm((8, 8))", "nn.LayerNorm((8, 8), -2, -2, epsilon=1e-5)", IMAGE),
    ("LayerNorm(8)", "nn.LayerNorm([8], 3, 3, epsilon=1e-5)", IMAGE),
    (
        "LayerNorm((8, 8))",
        "nn.LayerNorm((8, 8), epsilon=1e-5)",
        IMAGE,
        "normalized_shape is (8,), PyTorch's is (8, 8)",
    ),
    ("ELU()", "nn.ELU()", LINE),
    ("CELU(0.5)", "nn.CELU()", LINE, "alpha is 1, PyTorch's is 0.5"),
    ("Hardshrink(0.3)", "nn.HShrink()", LINE, "lambd is 0.5, PyTorch's is 0.3"),
    ("Hardswish()", "nn.HSwish()", LINE),
    ("GELU()", "nn.ReLU()", LINE, "it is ReLU, PyTorch's is GELU"),
    ("RReLU()", "nn.RReLU()", LINE),
    ("Softmax(2)", "nn.Softmax()", LINE),
    ("Softmax(1)", "nn.Softmax()", LINE, "dim is -1, PyTorch's is 1"),
    ("LogSoftmax(-1)", "nn.LogSoftmax(1)", LINE, "dim is 1, PyTorch's is -1"),
    ("Flatten(1, 2)", "nn.Flatten()", LINE),
    ("Linear(8, 2)", "nn.Dense(8, 2)", LINE),
    ("Embedding(5, 2, 0)", "nn.Embedding(5, 2, padding_idx=0)", LINE),
    ("Embedding(5, 2, 0)", "nn.Embedding(5, 2)", LINE, "padding_idx is None, PyTorch's is 0"),
    ("LSTM(8, 2, 2, dropout=0.1)", "nn.LSTM(8, 2, 2, dropout=0.1)", LINE),
    ("GRU(8, 2, batch_first=True)", "nn.GRU(8, 2)", LINE, "batch_first is False"),
    ("RNN(8, 2, nonlinearity='relu')", "nn.RNN(8, 2, nonlinearity='relu')", LINE),
    ("RNN(8, 2, nonlinearity='relu')", "nn.RNN(8, 2)", LINE, "nonlinearity is 'tanh'"),
    ("MultiheadAttention(8, 2)", "nn.MultiheadAttention(8, 4)", LINE, "num_heads is 4", "head_dim is 2"),
    ("TransformerEncoderLayer(8, 2, 4)", "nn.TransformerEncoderLayer(8, 2, 4)", LINE),
    (
        "TransformerEncoderLayer(8, 2, 4, 0.1, 'gelu')",
        "nn.TransformerEncoderLayer(8, 2, 4)",
        LINE,
        "activation_",
    ),
    ("MSELoss(reduction='sum')", "nn.MSELoss('sum')", LINE),
    ("MSELoss(reduction='sum')", "nn.MSELoss()", LINE, "reduction is 'mean', PyTorch's is 'sum'"),
    ("KLDivLoss(reduction='batchmean')", "nn.KLDivLoss('batchmean')", LINE),
    ("MultiMarginLoss(2, 0.5, reduction='sum')", "nn.MultiMarginLoss(2, 0.5, 'sum')", LINE),
    ("BCELoss()", "mint.nn.BCELoss(reduction='sum')", LINE, "reduction is 'sum'"),
    ("BCEWithLogitsLoss()", "mint.nn.BCEWithLogitsLoss(reduction='none')", LINE, "reduction is 'none'"),
    ("CrossEntropyLoss(ignore_index=0)", "nn.CrossEntropyLoss()", LINE, "ignore_index is -100"),
    ("Dropout(0.1)", "nn.Dropout(0.9)", LINE),
    ("Dropout1d(0.1)", "nn.Dropout1d(0.2)", LINE, "p is 0.2, PyTorch's is 0.1"),
    ("Dropout2d(0.1)", "nn.Dropout2d(0.1)", IMAGE),
    ("Dropout2d(0.1)", "nn.Dropout(p=0.1)", IMAGE, "it is Dropout, PyTorch's is Dropout2d"),
    ("ReflectionPad2d((1, 2, 3, 4))", "nn.ReflectionPad2d((1, 2, 3, 4))", IMAGE),
    ("ReflectionPad2d((1, 1, 2, 2))", "nn.ReflectionPad2d((2, 2, 1, 1))", IMAGE, "padding is (2, 2, 1, 1)"),
    ("Upsample(scale_factor=2)", "nn.Upsample(scale_factor=2.0, recompute_scale_factor=True)", IMAGE),
    ("Upsample(scale_factor=2)", "nn.Upsample((16, 16))", IMAGE),
    (
        "Upsample(4, mode='bilinear', align_corners=True)",
        "nn.Upsample(4, mode='bilinear')",
        IMAGE,
        "align_corners",
    ),
]
GROUPS = "[dict(params=P[:1], weight_decay={}), dict(params=P[1:], weight_decay={})]"
OPTIMIZERS = [
    ("SGD(P, 0.1, 0.9, weight_decay=0.01)", "nn.SGD(P, 0.1, 0.9, weight_decay=0.01)"),
    ("SGD(P, 0.1, 0.9, nesterov=True)", "nn.Momentum(P, 0.1, 0.9, use_nesterov=True)"),
    ("SGD(P, 0.1, 0.9, 0.5)", "nn.Momentum(P, 0.1, 0.9)", "dampening is 0, PyTorch's is 0.5"),
    ("SGD(P, 0.1)", "mint.optim.SGD(P, 0.01)", "lr is 0.01, PyTorch's is 0.1"),
    ("SGD(P, 0.1)", "nn.SGD(P, 0.1, loss_scale=8.0)", "it divides the gradients by its loss_scale, 8"),
    ("SGD(P, 0.1, weight_decay=0.1)", "nn.SGD([*P, gamma], 0.1, weight_decay=0.1)", "nn.SGD does not decay"),
    (f"SGD({GROUPS.format(0.1, 0.0)}, 0.1)", f"nn.SGD({GROUPS.format(0.0, 0.1)}, 0.1)"),
    (f"AdamW({GROUPS.format(0.1, 0.0)})", f"optim.AdamW({GROUPS.format(0.0, 0.1)})"),
    (
        f"AdamW({GROUPS.format(0.1, 0.0)})",
        "optim.AdamW(P, weight_decay=0.1)",
        "weight_decay is 0.1, PyTorch's is (0",
    ),
    ("AdamW(P, 3.14159e-4)", "mint.optim.AdamW(P, 3.14159e-4)"),
    ("AdamW(P, weight_decay=0)", "optim.Adam(P)"),
    ("Adam(P, weight_decay=0.01, decoupled_weight_decay=True)", "optim.AdamW(P)"),
    (
        "AdamW(P)",
        "optim.Adam(P, weight_decay=0.01)",
        "it is Adam, which adds the weight decay to the gradient",
    ),
    (
        "AdamW(P)",
        "nn.AdamWeightDecay(P, eps=1e-8, weight_decay=0.01)",
        "nn.AdamWeightDecay has no bias correction",
    ),
    ("Adam(P)", "nn.Adam(P)", "nn.Adam adds its epsilon before the bias correction"),
    (
        "Adam(P, betas=(0.9, 0.95), amsgrad=True)",
        "nn.Adam(P)",
        "nn.Adam adds",
        "betas is (0.9, 0.999)",
        "amsgrad is",
    ),
    ("Adam(P)", "optim.SGD(P, 1e-3)", "it is SGD, PyTorch's is Adam"),
    ("RMSprop(P)", "optim.RMSprop(P)"),
    (
        "RMSprop(P)",
        "nn.RMSProp(P, 0.01, epsilon=1e-8)",
        "nn.RMSProp starts",
        "alpha is 0.9, PyTorch's is 0.99",
    ),
    ("Adagrad(P)", "nn.Adagrad(P, 0.0, 0.01)"),
    ("Adagrad(P)", "nn.Adagrad(P, learning_rate=0.01)", "initial_accumulator_value is 0.1, PyTorch's is 0"),
    ("Adadelta(P)", "nn.Adadelta(P)"),
    ("Adamax(P)", "nn.AdaMax(P, 2e-3)"),
    ("Rprop(P, etas=(0.4, 1.2))", "nn.Rprop(P, 0.01)", "etas is (0.5, 1.2)"),
]
PAIRS = [
    *((f"nn.{right}", own, shape, told) for right, own, shape, *told in LAYERS),
    *((f"optim.{right}", own, (), told) for right, own, *told in OPTIMIZERS),
]
READ = """
import json, sys
from difftest._models.worker.layout import plain_settings
made = [eval(source) for source in json.load(sys.stdin)]
print(json.dumps([[type(each).__name__, False, plain_settings(kit.settings(each)), kit.remarks(each)] for each in made]))
"""
ON_TORCH = """
from torch import nn, ones, optim
from difftest_backends.torch.models import TorchModels
kit, P = TorchModels(), [nn.Parameter(ones(1)), nn.Parameter(ones(1))]
"""
ON_MS = """
from mindspore import Parameter, mint, nn, ops
from mindspore.experimental import optim
from difftest_backends.ms.models import MindSporeModels
kit, (*P, gamma) = MindSporeModels(), [Parameter(ops.ones(1), name=name) for name in ("lr_decay", "w", "gamma")]
class Odd(nn.Conv2d):
    def __init__(self): super().__init__(4, 4, 3); self.pad_mode = None
class Derived(nn.Conv1d):
    def construct(self, x): return super().construct(x)
"""


def modules(prelude, sources, python=sys.executable):
    done = subprocess.run(
        [python, "-c", prelude + READ],
        input=json.dumps(sources),
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
    )
    assert done.returncode == 0, done.stderr
    return dict(
        zip(sources, (Module(*fields) for fields in json.loads(done.stdout.splitlines()[-1])), strict=True)
    )


def reasons(own, right, shape=()):
    return [*differing_class(own, right), *differing_settings(own, right, shape)]


@pytest.fixture(scope="module")
def on_torch():
    return modules(ON_TORCH, [pair[0] for pair in PAIRS])


@pytest.fixture(scope="module")
def on_ms():
    return modules(ON_MS, [pair[1] for pair in PAIRS])


def test_just_the_wrong_settings_of_a_port_are_named(on_torch, on_ms):
    unexpected = []
    for right, own, shape, starts in PAIRS:
        told = reasons(on_ms[own], on_torch[right], shape)
        if len(told) != len(starts) or not all(map(str.startswith, told, starts)):
            unexpected.append((right, own, told))
    assert unexpected == []


def test_settings_of_ones_own_are_compared_only_under_one_name_and_of_one_sort():
    right = {
        "eps": 1e-5,
        "heads": 2,
        "approximate": "tanh",
        "size": (4, 4),
        "dropout": 0.0,
        "kernel_size": "big",
    }
    own = {"epsilon": 1e-6, "heads": 4, "approximate": True, "size": (1, 4, 4), "dropout": None, "padding": 1}
    assert reasons(Module("Mine", settings=own), Module("Block", settings=right), IMAGE) == [
        "heads is 4, PyTorch's is 2"
    ]
