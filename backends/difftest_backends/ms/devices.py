"""Which accelerators MindSpore can use, and why it cannot use the others."""

from __future__ import annotations

import mmap
import os
import re
from pathlib import Path
from typing import Any

DEVICE_TARGETS = {"cpu": "CPU", "gpu": "GPU", "ascend": "Ascend"}
_GPU_PLUGIN = "libmindspore_gpu.so."  # the version of CUDA follows


def detect(ms: Any) -> tuple[dict[str, int], dict[str, str]]:
    """How many there are of each device, and the reason for each that is missing."""
    counts, reasons = {"cpu": 1}, {}
    for device in ("gpu", "ascend"):
        try:
            ms.set_context(device_target=DEVICE_TARGETS[device])
            counts[device] = getattr(ms.device_context, device).device_count()
        except (RuntimeError, ValueError) as error:
            # The process goes on working on the CPU, so only this error tells that the device is absent.
            reasons[device] = _reason(device, str(error), Path(ms.__path__[0], "lib", "plugin"))
    return counts, reasons


def _reason(device: str, error: str, plugins: Path) -> str:
    if not error.startswith("Unsupported device target"):
        return error.strip().partition("\n")[0]
    # The error lists every plugin that did not load, whichever device was asked for. Later ones need the first.
    failure = re.search(rf"Load dynamic library: (\S*{device}\S*) failed\. (.*)", error)
    found = f"{failure[1]} did not load: {failure[2].strip()}" if failure else ""
    if not any(plugins.glob(f"libmindspore_{device}.so*")):
        return found or f"this build of MindSpore has no plugin for {DEVICE_TARGETS[device]}"
    if device == "ascend":
        return (
            f"{found or error.partition('. ')[0]}. It needs CANN, with the variables that its set_env.sh sets"
        )
    # MindSpore chooses a plugin by the version of $CUDA_HOME/bin/nvcc. If none fits, its error says nothing of that.
    if not found:
        found = (
            "no plugin of MindSpore's fits the nvcc under CUDA_HOME, or there is no nvcc"
            if os.environ.get("CUDA_HOME")
            else "CUDA_HOME is not set, and without it MindSpore loads no GPU plugin"
        )
    return f"{found}. This build needs {' or '.join(map(_needs, sorted(plugins.glob(f'{_GPU_PLUGIN}*'))))}"


def _needs(plugin: Path) -> str:
    """The version of CUDA in the plugin's name, and that of cuDNN among the libraries that it links."""
    with plugin.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        cudnn = re.search(rb"libcudnn\.so\.(\d+)", content)
        suffix = f" with cuDNN {int(cudnn[1])}" if cudnn else ""
    return f"CUDA {plugin.name.removeprefix(_GPU_PLUGIN)}{suffix}"
