"""The backends. They use only what any plugin may."""

import os

from difftest.adapter import Limitation
from difftest_backends.torch.adapter import Torch


class Unchanged(Torch):
    """PyTorch, reached through the same wrapper as the others."""

    role = ""
    default = False
    modes = ("eager",)
    checks = ("output", "grad")
    changes = "from planted_torch.wrapping import Changes\nops = Changes().ops\n"

    def preamble(self, device, mode, check):
        return super().preamble(device, mode, check) + self.changes

    def names(self, op):
        return [f"ops.{op}"]


class Buggy(Unchanged):
    changes = "from planted_torch.bugs import ops\n"


class Harmless(Unchanged):
    changes = "from planted_torch.harmless import ops\n"


class Chancy(Unchanged):
    """Has the ops of `wrong_draws.py`, which a test writes into the folder that PLANTED_DRAWS names."""

    changes = (
        f"import sys; sys.path.append({os.environ.get('PLANTED_DRAWS')!r}); from wrong_draws import ops\n"
    )


class Misplaced(Unchanged):
    """Offers a GPU, and silently falls back to the CPU."""

    def devices(self):
        return {"cpu": 1, "gpu": 1}

    def configure(self, device, index, tuned):
        super().configure("cpu", index, tuned)

    def preamble(self, device, mode, check):
        return super().preamble("cpu", mode, check)


class Narrow(Unchanged):
    """Declares one more limitation than its base, which has no scope."""

    limitations = (Limitation("kernel", "it selects few elements", "selected index k out of range"),)


class Miscompiling(Torch):
    """Right in eager mode, with a compiler that has bugs."""

    role = ""
    default = False

    def preamble(self, device, mode, check):
        return super().preamble(device, mode, check) + "from planted_torch.compiler import backend_for\n"

    def compile(self, function, mode, dynamic=False):
        return super().compile(function, mode, dynamic).replace("'aot_eager'", f"backend_for({mode!r})")


class Mistransforming(Torch):
    """Right on plain calls, with a bug in each of vmap, backward and graph capture."""

    role = ""
    default = False

    def vmap(self, inputs, in_axes, out_axes):
        return f"mapped = lambda *inputs: torch.vmap(f, {in_axes!r}, {out_axes!r})(*inputs).flip(0)"

    def backward(self, gradient):
        return super().backward(gradient) + "\ngrads = [2 * each for each in grads]"

    def compile(self, function, mode, dynamic=False):
        if mode != "pijit":
            return super().compile(function, mode, dynamic)
        broken = f"def broken(*inputs):\n    y = {function}(*inputs)\n    torch._dynamo.graph_break()\n    return y\n"
        return broken + super().compile("broken", mode, dynamic)


class Misderiving(Torch):
    """Right in its values and first gradients, with a bug in each of the properties that lie beyond those."""

    role = ""
    default = False
    modes = ("eager", "graph")

    def preamble(self, device, mode, check):
        wrong_memory = (
            "from planted_torch.wrapping import Changes; change = Changes(); ops = change.ops\n"
            "change('t')(lambda real, x: real(x).clone())\n"
            "change('clone')(lambda real, x: x)\n"
            "change('aminmax')(lambda real, x: (real(x).min,) * 2)\n"
        )
        return super().preamble(device, mode, check) + wrong_memory

    def names(self, op):
        return [f"ops.{op}"] if op in ("t", "clone", "aminmax") else super().names(op)

    def compile(self, function, mode, dynamic=False):
        if mode == "eager":
            return super().compile(function, mode, dynamic)
        packed = f"def packed(*inputs):\n    return {function}(*inputs).contiguous()\n"
        return packed + super().compile("packed", mode, dynamic)

    def gradgrad(self, gradient):
        return super().gradgrad(gradient) + "\ngrads = [0 * each for each in grads]"

    def compiled_gradgrad(self, gradient, mode):
        return (
            Torch(self.settings).compiled_gradgrad(gradient, mode) + "\ngrads = [0 * each for each in grads]"
        )

    def jvp(self, gradient):
        return super().jvp(gradient) + "\ngrads = [each.flip(0) for each in grads]"

    def again(self, mode):
        stale = "seen = []\ndef stale(*inputs):\n    seen.append(inputs[-1])\n    return compiled(*inputs[:-1], seen[:2][-1])\n"
        return f"{super().again(mode)}\n{stale}compiled, run = run, __import__('functools').wraps(run)(stale)"
