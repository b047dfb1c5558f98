"""The backends. They use only what any plugin may."""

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


class Misplaced(Unchanged):
    """Offers a GPU, and silently falls back to the CPU."""

    def devices(self):
        return {"cpu": 1, "gpu": 1}

    def configure(self, device, index, tuned):
        super().configure("cpu", index, tuned)

    def preamble(self, device, mode, check):
        return super().preamble("cpu", mode, check)
