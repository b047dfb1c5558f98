"""The parts of a module's script that load the user's model, and that assert."""

import ast
import keyword
import math
import os
import re
from pathlib import Path

import numpy as np

from difftest._data.arrays import Values
from difftest._models.worker.records import Loading
from difftest._source.formatting import remark
from difftest._source.locating import locate

# These are names of a script's own, so the user's file cannot be imported under them.
_TAKEN = re.compile(
    r"model|module|data|loss|result|actual|project|forward|weight|optimizer|np|ms|nn|ops|torch|[xw]\d*"
)
_EACH_ELEMENT = """\
# PyTorch's values in float64, and in the model's own dtype. An element may be near to either.
expected, allowed = data["expected"], data["allowed"]
assert actual.shape == expected[0].shape, f"{what} has shape {{actual.shape}}"
is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
error = np.fmin.reduce(np.where(is_same, 0, abs(actual - 1.0 * expected)))
is_wrong = ~(error <= allowed) & np.isfinite(allowed)
np.testing.assert_array_equal(actual[is_wrong], expected[0][is_wrong], "{what} is off")
"""
COUNT = """\
import dataclasses
def count(value):
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, dict)
    items = vars(value) if is_record else value
    if isinstance(items, (tuple, list, dict)):
        return sum(map(count, items.values() if isinstance(items, dict) else items))
    return int(hasattr(value, "dtype") or isinstance(value, (int, float, complex)))
#: as many tensors and numbers as PyTorch returns
assert count(result) == {due}, count(result)
"""
ANSWERING = """\
given = []  # the arguments of each child's call
def answer(child, results):
    \"\"\"The child does not run, and returns PyTorch's outputs.\"\"\"
    def {entry}(*args, **kwargs):
        given.append((args, kwargs))
        return results.pop(0)
    vars(child)[{entry!r}] = {entry}
"""


def plain_import(loading: Loading) -> tuple[str, str] | None:
    """Source that imports the user's file as any module, and the module's name. None if the file's name forbids that."""
    path = Path(loading.file)
    if (
        path.suffix != ".py"
        or not (path.stem.isidentifier() and loading.file.isprintable())
        or keyword.iskeyword(path.stem)
    ):
        return None
    name = "user" if _TAKEN.fullmatch(path.stem) else path.stem
    importing = f"import {path.stem}" + " as user" * (name != path.stem)
    if loading.is_generated:
        return importing, name  # It lies beside the script.
    located = locate(loading.file)
    folder = os.path.dirname(located.name)
    return (
        f"{located.source}sys.path.insert(0, str(project{f' / {folder!r}' * bool(folder)}))\n{importing}",
        name,
    )


def attribute(path_source: str) -> str:
    """`model.blocks[0].norm` for the source of the path "blocks.0.norm"."""
    parts = filter(None, ast.literal_eval(path_source).split("."))
    return "model" + "".join(
        f".{part}" if part.isidentifier() else f"[{part if part.isdigit() else repr(part)}]" for part in parts
    )


def comparison(
    what: str, source: str, rights: list[Values], allowed: Values, error: float
) -> tuple[str, dict[str, Values]]:
    """Lines that assert the array `source`, and their data. One tolerance serves if the `error` is well past it."""
    what = re.sub(r"[\"\\{}]", "", what)
    with np.errstate(all="ignore"):
        bound = float(np.max(allowed + np.abs(rights[0] - 1.0 * rights[-1]), initial=0))
    atol = float(f"{1.5 * bound:.0e}") if math.isfinite(bound) else math.inf
    if not 2 * atol < error:
        return f"actual = {source}\n" + _EACH_ELEMENT.format(what=what), {
            "expected": np.stack(rights),
            "allowed": allowed,
        }
    assertion = f'np.testing.assert_allclose(actual, data["expected"], rtol=0, atol={atol})'
    return "\n".join([remark(what), f"actual = {source}", remark("as PyTorch has it"), assertion]), {
        "expected": rights[0]
    }
