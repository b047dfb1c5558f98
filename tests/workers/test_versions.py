"""A backend starts only on the version that its name asks for."""

import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from difftest._data.errors import IncompleteError
from difftest._workers import environments
from difftest._workers.backends import Backend, _is_release, find
from difftest.adapter import Environment
from difftest_backends.formulas import Formulas


@pytest.mark.parametrize(
    ("asked", "right", "wrong"),
    [
        ("2.7.0", ["2.7", "2.7.0+cpu", "2.7.0a0+git1234", "2.7.0.dev20250119"], ["2.10.0", "2.7.1", "2.6.9"]),
        ("2.7", ["2.7.0"], ["2.7.1"]),
        ("2.7.0rc1", ["2.7.0rc1", "2.7.0"], ["2.7.0rc2", "2.8.0rc1"]),
        ("2.5.0.dev20250119", ["2.5.0.dev20250119"], ["2.5.0.dev20250126"]),
        ("2.13.0+cpu", ["2.13.0+cpu", "2.13.0"], ["2.13.0+cu128", "2.14.0+cpu"]),
    ],
)
def test_which_builds_count_as_a_release(asked, right, wrong):
    assert [found for found in right + wrong if _is_release(Version(found), Version(asked))] == right


def started(backend):
    try:
        backend.launch(install=True)
        backend.await_ready()
    finally:
        backend.close()
    return backend.info.versions


def test_an_interpreter_that_the_user_names_must_have_the_version_in_the_name():
    right = f"numpy@{np.__version__}"
    assert started(find(right, {right: sys.executable}))["numpy"] == np.__version__
    with pytest.raises(IncompleteError, match=rf"has numpy {np.__version__}, and numpy@1.1 asks for 1.1$"):
        started(find("numpy@1.1", {"numpy@1.1": sys.executable}))


def test_an_environment_that_was_built_with_another_version_does_not_start(tmp_path, monkeypatch):
    monkeypatch.setenv("DIFFTEST_CACHE", str(tmp_path))
    environment = Environment("numpy-1.1", ("numpy==1.1",), (sys.executable,), "1 kB")
    monkeypatch.setattr(Formulas, "environment", lambda self, version: environment)
    python = environments.folder_of(environment.name) / "bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    (python.parents[1] / "difftest-environment.json").write_text('{"requirements": ["numpy==1.1"]}')
    with pytest.raises(IncompleteError, match=r"asks for 1.1; `difftest env remove numpy@1.1`"):
        started(Backend("numpy@1.1", "numpy", Formulas(), "1.1"))


def test_mindspore_is_asked_for_only_on_pythons_that_it_has_wheels_for():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    [marker] = (Requirement(line).marker for line in project["optional-dependencies"]["ms"])
    pythons = ("3.11", "3.12", "3.13", "3.14")
    assert [python for python in pythons if marker.evaluate({"python_version": python})] == ["3.11", "3.12"]
    adapter = find("ms").adapter
    assert set(adapter.environment(None).pythons) == {"3.10", "3.11", "3.12"}
    assert set(adapter.environment("2.7.0").pythons) == {"3.10", "3.11"}
