"""The models of the benchmark. Each is a PyTorch file and a right port, in `models/`."""

import re
from pathlib import Path

FOLDER = Path(__file__).with_name("models")
MODELS = sorted(path.stem.removesuffix("_ms") for path in FOLDER.glob("*_ms.py"))
DTYPES = ["float32", "float16"]


def sources_of(model, dtype):
    """The text of the PyTorch file and of the port."""
    texts = ((FOLDER / f"{model}{suffix}.py").read_text(encoding="utf-8") for suffix in ("", "_ms"))
    return tuple(re.sub(r"(?m)^(DTYPE = \w+)\.float32$", rf"\1.{dtype}", text) for text in texts)


def without_dropout(source):
    return re.sub(r"(?m)^DROPOUT = .*$", "DROPOUT = 0.0", source)
