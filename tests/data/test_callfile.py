import json
import subprocess
import sys

import numpy as np
import pytest

from difftest._data import callfile
from difftest._data.callfile import check_layer, read_calls
from difftest._data.errors import UsageError
from difftest._data.op_names import op_names
from difftest._plan.catalogue import Catalogue

X = {"dtype": "float32", "shape": [2], "data": [-2, "nan"]}
GOOD = json.dumps({"id": "a", "op": "abs", "args": [X]})


def call(**fields):
    return json.dumps({"op": "abs", "args": [X], **fields})


def argument(value):
    return call(args=[value])


def tensor(**fields):
    return argument({name: value for name, value in {**X, **fields}.items() if value is not None})


def layer(**kwargs):
    return call(op="nn.Linear", kwargs=kwargs)


def read(folder, content):
    path = folder / "calls.jsonl"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_calls(path, lambda call: check_layer(call) or call))


MALFORMED = [
    ("{", "one JSON object"),
    ("# mine", "no comments"),
    ("[", "outer list"),
    (GOOD + ",", "one JSON object"),
    ("{'op': 'abs'}", "double quotes"),
    ("[1]", "a call is a JSON object"),
    ('{"op": "abs", "op": "neg", "args": []}', "'op' is given twice"),
    ('{"args": []}', "needs op"),
    ('{"op": "abs"}', "needs args"),
    ("[" * 100_000, "nested too deeply"),
    ('{"op": "abs", "args": [' + "9" * 5000 + "]}", "digits"),
    (GOOD, "already used on line 1"),
    (call(kwarg={}), "Did you mean kwargs"),
    (call(id=""), "id is a string"),
    (call(id="a\nb"), "id is a string"),
    (call(id=[1]), "id is a string"),
    (call(kwargs=[]), "kwargs is an object"),
    (call(kwargs={"a=1, b": 1}), "not the name of an argument"),
    (call(kwargs={"lambda": 1}), "not the name of an argument"),
    (call(edge=1), "are strings"),
    (argument(json.loads("[" * 40 + "]" * 40)), "nested more than 32"),
    (argument({}), "one tag"),
    (argument({"tupel": []}), "Did you mean tuple"),
    (argument({"tuple": 1}), "not a valid tuple"),
    (argument({"dict": []}), "not a valid dict"),
    (argument({"slice": [1, 2]}), "not a valid slice"),
    (argument({"slice": ["x", 1, 1]}), "not a valid slice"),
    (argument({"ellipsis": False}), "not a valid ellipsis"),
    (argument({"float": "1+1"}), "not a number"),
    (argument({"complex": [1]}), "[real, imaginary]"),
    (argument({"type": "float33"}), "Did you mean float32"),
    (tensor(dtype="object"), "unknown dtype"),
    (tensor(shape=None), "needs dtype, shape"),
    (tensor(file="beside"), "either data or file"),
    (tensor(strides=[1]), "unknown array field"),
    (tensor(layout="sparse"), "unknown layout"),
    (tensor(constant="false"), "true or false"),
    (tensor(offset=4), "offset goes with file"),
    (tensor(shape=[-1]), "whole numbers"),
    (tensor(shape=[2.5]), "whole numbers"),
    (tensor(shape=[1] * 33), "at most 32 dimensions"),
    (tensor(shape=[2**20, 2**20, 0], data=[]), "67108864 elements"),
    (tensor(shape=[3]), "not nested like the shape [3]"),
    (tensor(shape=[2, 1]), "not nested like the shape"),
    (tensor(data=[1, None]), "None is not a number"),
    (tensor(data=[1, "1,5"]), "not a number"),
    (tensor(dtype="int8", data=[1, 128]), "128 does not fit int8"),
    (tensor(dtype="int32", data=[1, 1.5]), "1.5 does not fit int32"),
    (tensor(dtype="int32"), "'nan' does not fit int32"),
    (tensor(dtype="int64", data=[1, 2.0**53 + 2]), "without a point or an exponent"),
    (tensor(dtype="bool", data=[1, 2]), "2 does not fit bool"),
    (tensor(dtype="complex64", data=[1, 2]), "[real, imaginary]"),
    (tensor(data=None, file="absent"), "not beside this file"),
    (tensor(data=None, file="a\0b"), "not beside this file"),
    (tensor(data=None, file="a" * 5000), "not beside this file"),
    (tensor(data=None, file="../outside"), "not beside this file"),
    (tensor(data=None, file="link"), "not beside this file"),
    (tensor(data=None, file="beside", offset=1), "does not hold 2 elements"),
    (tensor(data=None, file="beside", offset=-1), "does not hold 2 elements"),
    (call(vmap=0), "vmap is an object"),
    (call(vmap={"in_axes": [0, 0]}), "each of the call's 1 arrays"),
    (call(vmap={"in_axes": [1]}), "axes that exist"),
    (call(vmap={"out_axes": "0"}), "out_axes is an axis"),
    (call(dynamic=[]), "dynamic is an object"),
    (call(dynamic={"shapes": []}), "a shape or null"),
    (call(dynamic={"shapes": [[3]]}), "must fit shapes"),
    (call(dynamic={"shapes": [None], "then": [[1]]}), "must fit shapes"),
    (layer(weights=1), "unknown layer keyword"),
    (layer(training="yes"), "training is a bool"),
    (layer(init=[X]), "go in its state"),
    (layer(state={"dict": {"weight": 1}}), "arrays only"),
    (layer(state={"dict": {"weight.__class__": X}}), "not the name"),
    (layer(options={"dict": {"a)#": 1}}), "not the name"),
]


@pytest.mark.parametrize(("line", "cause"), MALFORMED, ids=[cause for _, cause in MALFORMED])
def test_a_malformed_line_gets_its_file_line_and_cause(tmp_path, line, cause):
    folder = tmp_path / "calls"
    folder.mkdir()
    for path in (folder / "beside", tmp_path / "outside"):
        path.write_bytes(bytes(8))
    (folder / "link").symlink_to(tmp_path / "outside")
    with pytest.raises(UsageError) as caught:
        read(folder, f"{GOOD}\n\n{line}\n")
    assert str(caught.value).startswith(f"{folder / 'calls.jsonl'}:3: ")
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    "form",
    [
        "{}\n{}",
        "\ufeff{}\n{}\n",
        "{}\r\n{}\r\n",
        "{}\r{}\r",
        "\n  \n{}\n\n\t{}  \n\n",
        "\ufeff{}\n\ufeff{}\n",
    ],
    ids=["no last newline", "BOM", "CRLF", "CR", "blank lines", "two files joined"],
)
def test_files_as_editors_save_them(tmp_path, form):
    first, second = read(tmp_path, form.format(GOOD, call(id=7)))
    assert (first.id, second.id) == ("a", "7")
    np.testing.assert_array_equal(second.args[0].values, [-2, np.nan])


def test_values_as_python_writes_them(tmp_path):
    [found] = read(tmp_path, tensor(dtype=" Float32", shape=[4.0], data=[np.nan, -np.inf, "NaN", "Infinity"]))
    np.testing.assert_array_equal(found.args[0].values, [np.nan, -np.inf, np.nan, np.inf])
    assert found.id == "line-1"


@pytest.mark.parametrize("before", [1, 1000])
def test_text_that_is_not_utf8_gets_its_line(tmp_path, before):
    content = f"{call()}\n".encode() * before + b'{"id": "\xe9"}\n'
    with pytest.raises(UsageError, match=rf"calls.jsonl:{before + 1}: this is not UTF-8"):
        read(tmp_path, content)


def test_utf16_is_refused_with_the_cure(tmp_path):
    with pytest.raises(UsageError, match=r":1: .*save the file as UTF-8"):
        read(tmp_path, GOOD.encode("utf-16"))


def test_a_line_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(callfile, "MAX_LINE", len(GOOD) + 1)
    with pytest.raises(UsageError, match=":2: a line has at most"):
        read(tmp_path, f"{GOOD}\n{call(meta='x' * 100)}\n")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"absent\.jsonl: No such file"):
        list(read_calls(tmp_path / "absent.jsonl"))


def test_no_op_reaches_files_settings_or_callables():
    reaching = {"load", "save", "from_file", "compile", "manual_seed", "apply_", "map_", "set_", "type"}
    assert not {name.rpartition(".")[2] for name in op_names()} & reaching


def run(cli, lines, *options):
    (cli.folder / "calls.jsonl").write_text("\n".join(lines))
    return cli("run", "calls.jsonl", "--modes", "eager", "--out", "run", *options)


@pytest.mark.parametrize(
    "fields",
    [{"op": "Tensor.__class__"}, {"op": "abs(x0) or print"}, {"op": "torch.save"}, {"case": "print"}],
    ids=str,
)
def test_the_catalogue_refuses_all_but_tensor_ops(tmp_path, fields):
    (tmp_path / "calls.jsonl").write_text(call(**fields))
    with pytest.raises(UsageError, match=r"calls\.jsonl:1: unknown (op|case)"):
        list(read_calls(tmp_path / "calls.jsonl", Catalogue().resolve))


@pytest.mark.parametrize("op", ["os.system", "load"])
def test_a_run_refuses_them_too(cli, op):
    done = run(cli, [GOOD, call(op=op)], "--backends", "ms,torch")
    assert done.returncode == 2
    assert "calls.jsonl:2: " in done.stderr
    assert "Traceback" not in done.stderr


def test_no_text_runs_as_code_in_a_worker_or_a_reproducer(cli, tmp_path):
    mark = tmp_path / "ran"
    code = f"open({str(mark)!r}, 'w')"
    texts = [code, f"'+{code}+'", f'"""; {code}; """', f"\\'); {code} #", f"\n{code}\n"]
    lines = [
        call(id=f"{number} {op} {text.strip()}", op=op, args=[X, text], meta=text)
        for number, text in enumerate(texts)
        for op in ("add", "Tensor.__iadd__", "Tensor.__getitem__")
    ]
    assert run(cli, [call(id="spelled", spelling=code)]).returncode == 2
    lines.append(call(id="edged", edge=code))
    # MindSpore's relu loses the NaN, so the id and meta go into a reproducer.
    lines.append(
        call(id=f'"""; {code}; """', op="nn.functional.relu", meta={"source": texts[-1], "count": 1})
    )
    done = run(cli, lines, "--backends", "ms,torch", "--checks", "output", "--no-known")
    assert done.returncode == 1, done.stderr
    results = cli.rows()
    assert len({result["sample"] for result in results}) == len(lines)
    [repro] = [
        result["repro"] for result in results if result["op"] == "nn.functional.relu" and result.get("repro")
    ]
    assert (tmp_path / "run" / repro).resolve().is_relative_to((tmp_path / "run").resolve())
    shown = subprocess.run([sys.executable, tmp_path / "run" / repro], cwd=tmp_path, capture_output=True)
    assert shown.returncode == 1
    assert b"SyntaxError" not in shown.stderr
    assert not mark.exists()
