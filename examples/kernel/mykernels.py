"""RMS normalisation for MindSpore with a gradient written by hand. It stands for any kernel of yours."""

from mindspore import nn, ops


class RmsNorm(nn.Cell):
    def construct(self, x):
        return x * ops.rsqrt((x * x).mean(-1, keep_dims=True) + 1e-6)

    def bprop(self, x, y, dy):
        scale = ops.rsqrt((x * x).mean(-1, keep_dims=True) + 1e-6)
        correction = y * (dy * y).mean(-1, keep_dims=True)
        return (scale * (dy - correction),)


def rms_norm(x):
    return RmsNorm()(x)
