"""Architectures that are named, and checked against the real mindone."""

import json
import shutil
import signal
import subprocess
import sys

import pytest

from difftest import UsageError
from difftest._models.libraries import NamedModels
from difftest._models.named.selection import matching
from difftest._models.named.table import Row
from difftest._models.named.terminal import summary
from difftest._models.options import model_options

KNOWN = {"BertForMaskedLM": ["bert"], "BertLMHeadModel": ["bert"], "XLMRobertaForMaskedLM": ["xlm-roberta"]}
NAMED = NamedModels("hf", (), "float32", "")
ON_MINDONE = ("hf:BertForMaskedLM", "hf:llama", "hf:mistral", "hf:qwen3", "--port", "ms=mindone")


def asked(*models, port="ms=mindone", backends=None, **more):
    return model_options(models, port, None, (), None, {"backends": backends}, **more)


@pytest.mark.parametrize(
    ("pattern", "count"),
    [("bert", 2), ("bertformaskedlm", 1), ("XLM_Roberta", 1), ("*MaskedLM", 2), ("*", 3)],
)
def test_a_type_a_class_or_a_glob_selects(pattern, count):
    assert len(matching(pattern, KNOWN, NAMED)) == count


def test_a_mistyped_name_gets_the_nearest():
    with pytest.raises(UsageError, match=r"no architecture is called hf:bret\. Did you mean hf:bert\?"):
        matching("bret", KNOWN, NAMED)


def test_the_default_backends_are_those_with_a_port_and_torch():
    options = asked(" HF: llama", "hf:t5,bert", dtype="Float16")
    assert (options.run.backends, options.named.patterns) == (("ms", "torch"), ("llama", "t5", "bert"))
    assert options.command("ms", "eager", "T5Model") == (
        "difftest model hf:T5Model --port ms=mindone --backends ms,torch --modes eager --steps 0 --dtype float16"
    )


@pytest.mark.parametrize(
    ("models", "more", "message"),
    [
        (["hg:llama"], {}, "unknown library 'hg'"),
        (["hf:"], {}, "follows the colon"),
        (["hf:llama", "net.py"], {}, "name one file, or architectures"),
        (["hf:llama"], {"port": "ms=mindon"}, "Did you mean mindone"),
        (["hf:llama"], {"port": None}, "nothing to compare with torch; add --port ms=mindone"),
        (["hf:llama"], {"dtype": "int8"}, "unknown dtype"),
        (["net.py"], {"dtype": "float16"}, "--dtype is for a named architecture"),
    ],
)
def test_wrong_usage_is_refused(models, more, message):
    with pytest.raises(UsageError, match=message):
        asked(*models, **more)


def test_wrong_outputs_are_listed_before_wrong_gradients():
    rows = [
        Row("Albert", "ms", "embed", "agrees", "differs", silent=True, module="embed", phase="backward"),
        Row("Bloom", "ms", "head", "differs", "differs", silent=True, module="head", phase="forward"),
    ]
    screen = "\n".join(line.plain for line in summary(rows))
    assert screen.index("Bloom: head, forward") < screen.index("Albert: embed, backward")


@pytest.fixture(scope="module")
def swept(shared_cli):
    done = shared_cli("model", *ON_MINDONE, "--out", "run")
    assert done.returncode == 1, done.stdout + done.stderr
    return done, {row["name"]: row for row in shared_cli.json("run/models.json")}


@pytest.mark.slow
def test_a_right_port_agrees_and_real_bugs_are_found(swept):
    done, rows = swept
    phases = {
        name: [row[phase] for phase in ("forward", "backward", "generation")] for name, row in rows.items()
    }
    assert phases["LlamaForCausalLM"] == ["agrees"] * 3 and rows["LlamaForCausalLM"]["first"] is None
    assert phases["BertForMaskedLM"] == ["differs", "differs", "not compared"]
    assert rows["BertForMaskedLM"]["first"] == "cls.predictions.decoder"
    assert phases["MistralForCausalLM"][0] == "differs" and rows["MistralForCausalLM"]["silent"]
    assert (
        phases["Qwen3ForCausalLM"][2] == "differs"
        and "raises" in rows["Qwen3ForCausalLM"]["reasons"]["generation"]
    )
    assert done.stdout.startswith("ms, 4 architectures: 1 agree, ")
    assert done.stdout.index("Silently wrong on ms") < done.stdout.index("Stand-ins ran on ms")


@pytest.mark.slow
def test_a_script_fails_alone_in_a_copy_of_its_folder(swept, shared_cli, tmp_path):
    script = shared_cli.folder / "run" / swept[1]["BertForMaskedLM"]["script"]
    copy = shutil.copytree(script.parent, tmp_path / "copy") / script.name
    alone = subprocess.run([sys.executable, copy], capture_output=True, text=True, timeout=600)
    assert "AssertionError: \nNot equal to tolerance" in alone.stderr, alone.stderr


@pytest.mark.slow
def test_a_run_that_was_cut_short_resumes_and_a_baseline_accepts_it(swept, shared_cli, cli):
    shutil.copytree(shared_cli.folder / "run", cli.folder / "run")
    progress = (cli.folder / "run/progress.jsonl").read_text().splitlines(True)
    (cli.folder / "run/progress.jsonl").write_text("".join(line for line in progress if "Llama" not in line))
    kept = (cli.folder / "run/models/MistralForCausalLM/model.py").stat().st_mtime_ns
    assert cli("model", *ON_MINDONE, "--out", "run", "--resume").returncode == 1
    assert (cli.folder / "run/models/MistralForCausalLM/model.py").stat().st_mtime_ns == kept
    assert cli.json("run/models.json") == json.loads((shared_cli.folder / "run/models.json").read_text())
    assert cli.verdicts() == shared_cli.verdicts()
    done = cli("model", "hf:BertForMaskedLM", "--port", "ms=mindone", "--baseline", "run", "--out", "again")
    assert done.returncode == 0 and "(known)" in done.stdout, done.stdout + done.stderr
    assert cli.json("again/model.json")["backends"]["ms"]["first"] == "cls.predictions.decoder"


@pytest.mark.slow
def test_a_sweep_that_is_told_to_stop_says_what_is_left_and_how_to_go_on(cli):
    words = ("model", "hf:BertForMaskedLM", "hf:llama", "--port", "ms=mindone", "--jobs", "1", "--out", "run")
    done = cli.stopped(signal.SIGTERM, "run/models/*/model.json", *words)
    assert done.returncode == 130, done.stdout + done.stderr
    assert "Incomplete: stopped before 1 of 2 architectures: LlamaForCausalLM" in done.stdout
    assert "with --resume goes on" in done.stdout and "\nInterrupted, with " in done.stdout
    resumed = cli(*words, "--resume")
    assert resumed.returncode == 1 and "Incomplete" not in resumed.stdout
    assert [row["first"] for row in cli.json("run/models.json")] == ["cls.predictions.decoder", None]
