"""An index with the releases of a small framework, for bisections."""

import zipfile
from pathlib import Path

import numpy as np

from conftest import Command, tensor

# `sin` breaks in 4, `cos` is mended in 3, `tanh` is gone in 5, `exp` is never right, `log` is wrong in 3 alone,
# `abs` is wrong every other time in 7, and `square` has a wrong dtype at first and a wrong value from 5 on.
SOURCE = """\
import os, time
import numpy as np
version = "{version}"
number = float(version[:1])
if number == 6: raise ImportError("its library is gone")
def noted(name):
    with open(os.path.join({notes!r}, name), "a") as file: file.write(version + "\\n")
    return open(os.path.join({notes!r}, name)).read().split().count(version)
def sqrt(x):
    noted("sqrt")
    while number == 3 and os.path.exists(os.path.join({notes!r}, "hold")): time.sleep(0.05)
    return np.sqrt(x)
sin = lambda x: np.sin(x) + (number >= 4)
cos = lambda x: np.cos(x) + (number < 3)
exp = lambda x: np.exp(x) + 1
log = lambda x: np.log(x) + (number == 3)
abs = lambda x: np.abs(x) + (number == 7 and noted("abs") % 2)
square = lambda x: np.square(x).astype("float64") + (number >= 5)
if number < 5: tanh = np.tanh
"""
VERSIONS = ("0.9", "1", "2", "3", "4", "5", "6", "7", "8rc1")
EVOLVING = ("--backend", "evolving", "--reference", "plain", "--no-known")


class Index(Command):
    """The command, with an index and a cache of its own."""

    def __init__(self, folder):
        super().__init__(folder)
        for name in ("wheels", "notes"):
            (folder / name).mkdir()
        site = str(Path(np.__file__).parents[1])
        for version in VERSIONS:
            info = f"evolving-{version}.dist-info"
            with zipfile.ZipFile(folder / f"wheels/evolving-{version}-py3-none-any.whl", "w") as wheel:
                wheel.writestr("evolving.py", SOURCE.format(version=version, notes=str(folder / "notes")))
                wheel.writestr(
                    f"{info}/METADATA", f"Metadata-Version: 2.1\nName: evolving\nVersion: {version}\n"
                )
                wheel.writestr(
                    f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
                )
                wheel.writestr(f"{info}/RECORD", "")
                wheel.writestr("borrowed_numpy.pth", site)
        self.variables = {
            "DIFFTEST_CACHE": str(folder / "cache"),
            "UV_CACHE_DIR": str(folder / "uv"),
            "UV_OFFLINE": "1",
            "UV_FIND_LINKS": str(folder / "wheels"),
        }

    def run(self, *arguments):
        return self.planted(*arguments, **self.variables)

    def calls(self, *ops):
        return self.write_calls([{"id": op, "op": op, "args": [tensor([0.5, 2.0])]} for op in ops])

    def histories(self, out="out"):
        return {each["op"]: each for each in self.json(f"{out}/bisect.json")}

    def built(self):
        return sorted(
            each.parent.name for each in self.folder.glob("cache/environments/*/difftest-environment.json")
        )
