"""Names each ATen op as it starts."""

from __future__ import annotations

import os
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode


class PrimitiveLog(TorchDispatchMode):  # type: ignore[misc]
    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The line is not buffered, so it survives a crash of the op.
        os.write(2, f"primitive: {function.overloadpacket.__name__}\n".encode())
        return function(*args, **(kwargs or {}))
