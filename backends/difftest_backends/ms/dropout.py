"""The source that gives MindSpore's dropout the masks that all backends share."""

# The real kernel runs first, so that it still refuses what it does not support. It also shows whether a recomputed
# block draws what it drew before. If it does not, it gets another mask here too, and so its gradient is as wrong.
_PRIMITIVES = """\
import traceback
@ms.ops.constexpr(reuse_result=False)
def dropout_constant(shape, p, shared_axes, dtype):
    return ms.Tensor(dropout_factors(shape, p, shared_axes).astype("float64" if dtype == ms.float64 else "float32"), dtype)
def mask_primitive(primitive, shared_axes):
    def call(self, x, draw=primitive.__call__):
        mask = draw(self, x)[1]
        callers = [frame.f_code for frame, _ in traceback.walk_stack(None)]
        recomputes = any(code.co_name in ("bprop", "recompute_function") and "recompute" in code.co_filename for code in callers)
        key = hash(mask.asnumpy().tobytes())
        dropout["seed"] = int(recomputes and key not in dropout["drawn"])
        dropout["drawn"].add(key)
        dropout["used"].append((1 - self.keep_prob, shared_axes > 0))
        return x * dropout_constant(x.shape, 1 - self.keep_prob, shared_axes, x.dtype), mask
    primitive.__call__ = call
for primitive, shared_axes in ((ms.ops.Dropout, 0), (ms.ops.Dropout2D, 2), (ms.ops.Dropout3D, 3)):
    mask_primitive(primitive, shared_axes)
"""
# A compiler never calls a primitive's Python code, so the functions and layers around the primitives are replaced too.
_FUNCTIONS = """\
def masking(draw, shared_axes):
    def masked(input, p=0.5, training=True, seed=None, inplace=False):
        if not training or not p:
            return input
        draw(input, p, training)
        return input * dropout_constant(input.shape, p, shared_axes, input.dtype)
    return masked
for shared_axes, name in enumerate(("dropout", "dropout1d", "dropout2d", "dropout3d")):
    setattr(ms.ops, name, masking(getattr(ms.ops, name), shared_axes))
ms.ops.function.nn_func._inner_dropout = masking(ms.ops.function.nn_func._inner_dropout, 0)
class Elements:
    def construct(self, x):
        return ms.ops.dropout(x, 1 - self.keep_prob if self.p is None else self.p, self.training)
class Channels:
    def construct(self, x):
        return ms.ops.dropout2d(x, 1 - self.keep_prob, self.training)
ms.nn.Dropout.construct, ms.nn.Dropout2d.construct = Elements.construct, Channels.construct
"""
DROPOUT = _PRIMITIVES + _FUNCTIONS
