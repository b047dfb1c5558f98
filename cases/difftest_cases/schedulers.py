"""Learning-rate schedulers. A call gives the optimizer's rate in each epoch, from the start or after resuming."""

from __future__ import annotations

import textwrap
from typing import Any

from difftest import Case
from difftest.families import sample

_FUNCTION = """
def op({module}lr, epochs, {resumed}**options):
    group = {{"params": [{parameter}]{initial}}}
    optimizer = {optim}.SGD([group], lr=lr)
    scheduler = {constructor}
    rates = []
    for epoch in range(epochs):
{reload}        rates.append(float(optimizer.param_groups[0]["lr"]))
        scheduler.step({metric})
    return {tensor}
"""
_RELOAD = """\
if epoch == epochs // 2:
    saved = optimizer.state_dict(), scheduler.state_dict()
    optimizer = torch.optim.SGD(group["params"], lr=lr)
    scheduler = {constructor}
    optimizer.load_state_dict(saved[0])
    scheduler.load_state_dict(saved[1])
"""
_IN_PYTORCH = {
    "module": "torch, ",
    "optim": "torch.optim",
    "parameter": "torch.nn.Parameter(torch.zeros(1))",
    "tensor": "torch.tensor(rates, dtype=torch.float32)",
}
_IN_MINDSPORE = {
    "module": "",
    "optim": "ms.experimental.optim",
    "parameter": "ms.Parameter(ms.ops.zeros(1), name='weight')",
    "tensor": "ms.Tensor(rates, ms.float32)",
}
_RATE, _EPOCHS = 0.1, 10
_OPTIONS: dict[str, list[dict[str, Any]]] = {
    "StepLR": [{"step_size": 3}, {"step_size": 2, "gamma": 0.5}],
    "MultiStepLR": [{"milestones": [2, 6]}, {"milestones": [3, 3, 7], "gamma": 0.5}],
    "ExponentialLR": [{"gamma": 0.8}],
    "ConstantLR": [{}, {"factor": 0.5, "total_iters": 7}],
    "LinearLR": [{}, {"start_factor": 1.0, "end_factor": 0.25, "total_iters": 7}],
    "PolynomialLR": [{}, {"total_iters": 8, "power": 2.0}],
    "CosineAnnealingLR": [{"T_max": 12}, {"T_max": 4, "eta_min": 0.01}],
    "CosineAnnealingWarmRestarts": [{"T_0": 4}, {"T_0": 2, "T_mult": 2, "eta_min": 0.01}],
    "CyclicLR": [
        {"base_lr": 0.01, "max_lr": 0.1, "step_size_up": 2},
        {"base_lr": 0.01, "max_lr": 0.1, "step_size_up": 2, "step_size_down": 1, "mode": "triangular2"},
        {"base_lr": 0.01, "max_lr": 0.1, "step_size_up": 3, "mode": "exp_range", "gamma": 0.9},
    ],
    "OneCycleLR": [
        {"max_lr": 0.5, "total_steps": 20},
        {"max_lr": 0.5, "total_steps": 20, "anneal_strategy": "linear", "three_phase": True},
    ],
    "LambdaLR": [{}],
    "MultiplicativeLR": [{}],
    "SequentialLR": [{"milestones": [4]}],
    "ReduceLROnPlateau": [
        {"patience": 1},
        {"mode": "max", "factor": 0.5, "patience": 0, "cooldown": 2, "min_lr": 0.02},
        {"patience": 0, "threshold": 0.75, "threshold_mode": "abs"},
    ],
}
# These arguments are code, which a call cannot hold.
_ARGUMENTS = {
    "LambdaLR": "lambda epoch: 1 / (1 + epoch), ",
    "MultiplicativeLR": "lambda epoch: 0.9, ",
    "SequentialLR": "[{schedulers}.LinearLR(optimizer, 0.25), {schedulers}.StepLR(optimizer, 2)], ",
}
_ONLY_IN_PYTORCH = ("OneCycleLR",)
# The first takes no `last_epoch`, and the others are resumed only from their state.
_WITHOUT_LAST_EPOCH = ("ReduceLROnPlateau", "SequentialLR", "OneCycleLR")


def _function(name: str, variant: str, names: dict[str, str]) -> str:
    schedulers = f"{names['optim']}.lr_scheduler"
    arguments = _ARGUMENTS.get(name, "").format(schedulers=schedulers)
    constructor = f"{schedulers}.{name}(optimizer, {arguments}**options)"
    reload = textwrap.indent(_RELOAD.format(constructor=constructor), " " * 8)
    return _FUNCTION.format(
        constructor=constructor,
        resumed="initial_lr, " * (variant == "last_epoch"),
        initial=', "initial_lr": initial_lr' * (variant == "last_epoch"),
        reload=reload * (variant == "state_dict"),
        metric="abs(epoch - 3.0) + 1" * (name == "ReduceLROnPlateau"),
        **names,
    )


def _case(name: str, variant: str) -> Case:
    resumed: dict[str, Any] = {"initial_lr": 2 * _RATE, "last_epoch": 2} if variant == "last_epoch" else {}
    samples = [
        family
        for options in _OPTIONS[name]
        for family in sample(_RATE, _EPOCHS, id="-".join(options) or "defaults", **options, **resumed)
    ]
    # MindSpore's schedulers have no `state_dict`.
    is_on_ms = variant != "state_dict" and name not in _ONLY_IN_PYTORCH
    return Case(
        f"optim.lr_scheduler.{name}" + f":{variant}" * bool(variant),
        samples,
        function=_function(name, variant, _IN_PYTORCH),
        ms=_function(name, variant, _IN_MINDSPORE) if is_on_ms else None,
        mint=None,
        # Each rate is computed from the one before, in float32 on MindSpore, so its error is a share of the largest.
        normwise=True,
        grad=False,
        compiled=False,
        quick=False,
        deep=False,
    )


schedulers = [
    _case(name, variant)
    for name in _OPTIONS
    for variant in ("", "last_epoch", "state_dict")
    if variant != "last_epoch" or name not in _WITHOUT_LAST_EPOCH
]
