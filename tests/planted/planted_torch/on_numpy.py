"""Backends on NumPy, which start at once. They are for tests of all that lies around a comparison."""

import os
import sys
from pathlib import Path

import psutil

from difftest.adapter import Environment, Limitation, declare
from difftest_backends.formulas import Formulas


class Plain(Formulas):
    role = ""
    limitations = (
        Limitation("kernel", "NumPy says that it has not implemented this", "^NotImplementedError: "),
    )

    def names(self, op):
        return [f"np.{op}"]


class Rough(Plain):
    """Its sine is wrong unless PLANTED_MENDED is set, and it does not start while PLANTED_DOWN is."""

    def names(self, op):
        return ["np.sinh"] if op == "sin" and not os.environ.get("PLANTED_MENDED") else super().names(op)

    def load(self):
        if os.environ.get("PLANTED_DOWN"):
            raise ImportError("its library is gone")
        return super().load()


class Toolkit(Plain):
    """Needs a package that only its vendor's toolkit has, as MindSpore on Ascend needs CANN's."""

    def load(self):
        import te

        return {**super().load(), "te": te.version}


class Demanding(Plain):
    requires = {"numpy": ">=99"}  # noqa: RUF012


class Carded(Plain):
    """Has two cards. Each worker notes in PLANTED_CARDS its card, and how many workers that has with it."""

    def devices(self):
        return {"cpu": 1, "gpu": 2}

    def configure(self, device, index, tuned):
        self.device = device
        if device == "gpu" and (folder := os.environ.get("PLANTED_CARDS")):
            Path(folder, f"{index}-{os.getpid()}.pid").touch()
            pids = (int(file.stem.partition("-")[2]) for file in Path(folder).glob(f"{index}-*.pid"))
            with Path(folder, "seen").open("a") as file:
                file.write(f"{index} {sum(map(psutil.pid_exists, pids))}\n")

    def describe(self, value):
        return (found := super().describe(value)) and (found[0], self.device)


class FallingBack(Plain):
    """Offers a card, and computes on the CPU."""

    def devices(self):
        return {"cpu": 1, "gpu": 1}


class Evolving(Plain):
    """Runs the package `evolving`, of which a test makes releases with bugs of its choice."""

    requires = {"evolving": ">=1"}  # noqa: RUF012

    def environment(self, version):
        requirement = f"evolving=={version}" if version else "evolving"
        return Environment(f"evolving-{version}", (requirement,), (sys.executable,), "1 kB", gigabytes=0.5)

    def preamble(self, device, mode, check):
        return "import evolving\ntensor = lambda values, dtype: values\nto_numpy = np.asarray\n"

    def names(self, op):
        return [f"evolving.{op}"]

    def load(self):
        import evolving

        return {"evolving": evolving.version}


class Viewless(Plain):
    """It fails to broadcast a view, or to make a tensor of rank 5. It declares the first for integers."""

    broadcast = "broadcast"
    limitations = tuple(
        declare("dtype", "integers have no views", "no view", when=lambda refusal: "int64" in refusal.dtypes)
    )

    def preamble(self, device, mode, check):
        return super().preamble(device, mode, check) + (
            "def broadcast(x, shape):\n    raise RuntimeError('no view')\n"
            "def tensor(values, dtype):\n    assert values.ndim < 5, 'too many axes'\n    return values\n"
        )
