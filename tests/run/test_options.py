import re

import pytest

from difftest import UsageError
from difftest._run.options import resolve


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_reference_is_torch_when_listed_and_else_the_first():
    assert resolve({}).backends == ("ms", "mindtorch", "torch")
    assert resolve({"backends": "ms,torch@2.13.0"}).reference == "torch@2.13.0"
    assert resolve({"backends": " MS@2.7.0 , ms@2.10.0,"}).reference == "ms@2.7.0"
    assert resolve({"backends": "ms", "reference": "numpy"}).backends == ("ms", "numpy")


@pytest.mark.parametrize(("name", "prefix"), [("difftest.toml", ""), ("pyproject.toml", "tool.difftest")])
def test_the_configuration_gives_defaults_and_names_backends(tmp_path, monkeypatch, name, prefix):
    header, table = (f"[{prefix}]\n", f"{prefix}.backend") if prefix else ("", "backend")
    (tmp_path / name).write_text(
        f'\ufeff{header}backends = ["mine", "torch"]\nseed = 3\ntimeout = 5\nknown-files = "k.toml"\n'
        f'[{table}.mine]\nadapter = "ms"\npython = "build/bin/python"\n'
    )
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    options = resolve({"seed": 4, "timeout": None})
    assert (options.backends, options.seed, options.timeout) == (("mine", "torch"), 4, 5)
    assert (options.adapters, options.python) == (
        {"mine": "ms"},
        {"mine": str(tmp_path / "build/bin/python")},
    )
    assert options.known_files == (str(tmp_path / "k.toml"),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 1\nsede = 2", ":2: unknown option 'sede'. Did you mean seed"),
        ('\nmodes = "grahp"', ":2: unknown mode 'grahp'. Did you mean graph"),
        ('jobs = "two"', ":1: jobs takes"),
        ('\n\nbackends = ["mss"]', ":3: unknown backend 'mss'"),
        ('[backend.mine]\nadapter = "jax"', ":1: unknown adapter 'jax'"),
    ],
)
def test_a_malformed_configuration_gets_its_line(tmp_path, text, message):
    (tmp_path / "difftest.toml").write_text(text)
    with pytest.raises(UsageError, match=re.escape("difftest.toml" + message)):
        resolve({})
