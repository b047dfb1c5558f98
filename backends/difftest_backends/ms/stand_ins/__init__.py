"""Stand-ins for the kernels that a device lacks or gets wrong, made of ops whose kernels it has.

With them a port that was written for Ascend runs on a CPU. This package is copied beside scripts, so it imports
only itself, MindSpore, NumPy and the standard library.
"""

# Importing a module declares its stand-ins. Of those that fit a call the first runs, so `widening` must be last.
from . import (  # noqa: F401
    activations,
    algebra,
    convolution,
    creation,
    elementwise,
    in_place,
    indexing,
    integers,
    interpolation,
    losses,
    normalization,
    ordering,
    pooling,
    reductions,
    sampling,
    shapes,
    widening,
)
from .arguments import Unhandled
from .dispatch import called, install, use
from .trials import lacking

__all__ = ["Unhandled", "called", "install", "lacking", "use"]
