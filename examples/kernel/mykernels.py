"""The kernel of rms_norm.cc as a MindSpore op. Build it first: g++ -O3 -shared -fPIC rms_norm.cc -o rms_norm.so"""

from pathlib import Path

from mindspore import ops

LIBRARY = Path(__file__).with_name("rms_norm.so")


def like_first(first, *others):
    return first


def gradient(x, y, dy):
    return (backward(x, dy),)


backward = ops.Custom(f"{LIBRARY}:Backward", like_first, like_first, "aot")
forward = ops.Custom(f"{LIBRARY}:Forward", like_first, like_first, "aot", bprop=gradient)


def rms_norm(x):
    return forward(x)
