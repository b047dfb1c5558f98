import subprocess
import sys

import pytest

CASE = "from difftest import Case, array\nfrom difftest.families import sample\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lrep", "unknown op 'lrep'. Did you mean lerp"),
        ("lerp --backends mindtoch", "unknown backend 'mindtoch'. Did you mean mindtorch"),
        ("lerp --modes eagre", "Did you mean eager"),
        ("lerp --dtypes flaot32", "Did you mean float32"),
        ("lerp --backends ms@latest", "is not a version"),
        ("lerp --python ms=/no/such/python", "is not an executable file"),
        ("lerp --shard 3/2", "a shard is I/N"),
        ("zz*", "no op matches"),
        ("absent.jsonl", "No such file"),
        ("--resume", "there is no earlier run"),
    ],
)
def test_wrong_usage_exits_2_and_writes_nothing(cli, arguments, message):
    done = cli("run", *arguments.split())
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(cli.folder.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = (", "mine.py:3: '(' was never closed"),
        ("x = 1 / 0", "mine.py:3: ZeroDivisionError"),
        ("x = Case('sin', sample(array([1])), mindtoch='torch.sin')", "mine.py:3: unknown backend or option"),
        ("x = Case('sin', sample(array([1])), ms='ops.sin(')", "mine.py:3: ValueError: the spelling"),
        ("x = Case('sin', sample(array([1], 'real')))", "mine.py:3: ValueError: unknown dtype"),
        ("\nx = Case('sin')", "mine.py:4: the case 'sin' has no samples"),
        ("x = 1", "mine.py:1: the file has no case"),
    ],
)
def test_a_malformed_case_file_gets_its_line_and_cause(cli, text, message):
    (cli.folder / "mine.py").write_text(CASE + text)
    done = cli("run", "mine.py")
    assert done.returncode == 2
    assert message in done.stderr


def test_a_folder_of_the_users_is_not_overwritten(cli):
    (cli.folder / "results.jsonl").write_text("mine")
    assert cli("run", "lerp", "--out", ".").returncode == 2
    assert (cli.folder / "results.jsonl").read_text() == "mine"


@pytest.mark.parametrize("arguments", ["--help", "list"])
def test_help_and_list_import_no_framework(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "difftest", arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert ("lerp" if arguments == "list" else "doctor") in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "mindspore", "mindtorch"}


def test_importing_difftest_needs_only_the_standard_library():
    code = "import sys; from difftest import assert_executed_by_graph_mode; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_backend_that_is_not_installed_makes_the_run_incomplete(cli, monkeypatch):
    monkeypatch.setenv("DIFFTEST_CACHE", str(cli.folder / "cache"))
    done = cli("run", "lerp", "--backends", "numpy,mindtorch", "--no-install")
    assert done.returncode == 3
    assert "difftest env build mindtorch" in done.stdout
    doctor = cli("doctor", "--backends", "numpy,mindtorch")
    assert doctor.returncode == 3
    assert "difftest env build mindtorch" in doctor.stdout
    assert "scipy" in doctor.stdout
