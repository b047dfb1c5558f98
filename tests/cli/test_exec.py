import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

SUITES = Path(__file__).with_name("suites")


def difftest_exec(*arguments, cwd, **variables):
    command = [sys.executable, "-m", "difftest", "exec", *map(str, arguments)]
    environment = {**os.environ, **variables}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900)


@pytest.fixture
def bare(tmp_path):
    """Options and variables for an interpreter that has no package, with a cache of its own."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare env"], check=True)
    options = ["numpy", "--python", f"numpy={tmp_path / 'bare env/bin/python'}"]
    return options, {"cwd": tmp_path, "DIFFTEST_CACHE": str(tmp_path / "cache")}


def wheel(folder, name, version, requires=""):
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.py", f"version = {version!r}")
        info = f"{name}-{version}.dist-info"
        needs = f"Requires-Dist: {requires}\n" if requires else ""
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return path


@pytest.mark.parametrize(
    ("backend", "launcher"), [("mindtorch", ["pytest"]), ("ms", ["python", "-m", "pytest"])]
)
def test_upstream_style_suites_pass(tmp_path, backend, launcher):
    suite = tmp_path / "test_mine.py"
    suite.write_text((SUITES / f"{backend}_suite.py").read_text())
    strict = ["--strict-markers", "-W", "error::pytest.PytestWarning"]
    done = difftest_exec(backend, "--", *launcher, "-q", *strict, suite, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_exit_status_and_signals_are_passed_on(tmp_path):
    assert difftest_exec("ms", "--", "sh", "-c", "exit 7", cwd=tmp_path).returncode == 7
    assert difftest_exec("ms", "--", "sh", "-c", "kill $$", cwd=tmp_path).returncode == -signal.SIGTERM


def test_pytest_is_never_the_hosts(bare):
    options, context = bare
    host = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    sites = str(Path(pytest.__file__).parents[1])
    done = difftest_exec(*options, "--no-install", "--", "pytest", PATH=host, PYTHONPATH=sites, **context)
    assert "bare env/bin/python: No module named pytest" in done.stderr


def test_packages_go_beside_the_environment_and_shadow_nothing(tmp_path):
    context = {"cwd": tmp_path, "DIFFTEST_CACHE": str(tmp_path / "cache")}
    script = "import addon, numpy; print(addon.__file__, numpy.__file__)"
    package = wheel(tmp_path, "addon", "1.0", requires="numpy")
    done = difftest_exec("numpy", "--with", package.name, "--", "python", "-c", script, **context)
    addon, numpy = map(Path, done.stdout.split())
    assert addon.is_relative_to(tmp_path / "cache")
    assert numpy.is_relative_to(sys.prefix)
    assert not (addon.parent / "numpy").exists()

    package = wheel(tmp_path, "addon", "2.0", requires="numpy<1")
    done = difftest_exec("numpy", "--with", package, "--", "python", "-c", script, **context)
    assert done.returncode == 3
    assert "could not install" in done.stderr


def test_a_users_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    done = difftest_exec("ms", "--", "python", "-c", "", cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert done.stdout.split().count("mine") == 2  # once in difftest itself, once in the command


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["mindtorc", "--", "true"], 2, "Did you mean mindtorch"),
        (["ms", "--", "no-such-program"], 2, "is not a command"),
        (["ms", "--with", "a b", "--", "true"], 2, "neither a path nor a requirement"),
        (["ms", "--python", "torch=python3", "--", "true"], 2, "the command runs on ms"),
        (["ms", "--python", "false", "--", "true"], 3, "does not run as Python"),
        (["ms", "--no-install", "--with", "pytest<1", "--", "true"], 3, "--no-install forbids"),
        (["mindtorch", "--no-install", "--", "true"], 3, "difftest env build mindtorch"),
    ],
)
def test_bad_input(tmp_path, arguments, status, message):
    done = difftest_exec(*arguments, cwd=tmp_path, DIFFTEST_CACHE=str(tmp_path))
    assert done.returncode == status
    assert message in " ".join(done.stderr.split())
    assert "Traceback" not in done.stderr
