"""Which accelerators PyTorch can use, and why it cannot use the others."""

from __future__ import annotations

import importlib
import importlib.util
import warnings
from typing import Any


def detect(torch: Any) -> tuple[dict[str, int], dict[str, str]]:
    """How many there are of each device, and the reason for each that is missing."""
    found = {"gpu": _gpus(torch), "ascend": _ascend_cards()}
    counts = {device: count for device, count in found.items() if isinstance(count, int)}
    return {"cpu": 1, **counts}, {device: why for device, why in found.items() if isinstance(why, str)}


def _gpus(torch: Any) -> int | str:
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    # PyTorch tells of a driver that is missing or too old only in a warning.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count: int = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return str(caught[0].message) if caught and not count else count


def _ascend_cards() -> int | str:
    if not importlib.util.find_spec("torch_npu"):
        return "torch_npu is not installed"
    try:
        npu = importlib.import_module("torch_npu").npu
        return int(npu.device_count()) if npu.is_available() else 0
    except (Exception, SystemExit) as error:  # some releases exit when CANN's libraries are missing
        return f"torch_npu did not load: {str(error) or error.__context__}"
