import json

from difftest._data.manifests import RunInfo
from difftest._data.options import Options
from difftest._data.results import Result
from difftest._report.porting import summary
from difftest._store.run_reader import StoredRun


def result(op, verdict, count, *, backend="ms", check="output", code="y = f(x)", **fields):
    meta = {"source": "net.py:7", "code": code, "module": "Net.head", "count": count}
    return Result(op, op, backend, "", "cpu", "eager", check, verdict, **{"meta": meta, **fields})


def lines_for(folder, *results):
    (folder / "results.jsonl").write_text("".join(json.dumps(each.to_json()) + "\n" for each in results))
    info = RunInfo(options=Options(selection=(str(folder / "calls.jsonl"),), reference="torch"))
    return summary(StoredRun(folder, info))


def test_other_runs_have_no_summary(tmp_path):
    metas = [None, "mine", {"count": "many", "source": "a"}, {"count": 1}]
    assert lines_for(tmp_path, *(result("add", "agree", 1, meta=meta) for meta in metas)) == []


def test_calls_are_weighted_and_take_their_gravest_result(tmp_path):
    lines = lines_for(
        tmp_path,
        result("add", "agree", 6),
        result("add", "agree", 6, check="grad"),
        result("gelu", "agree", 3),
        result("gelu", "differ", 3, check="grad", kind="value", known=True),
        result("lerp", "unsupported", 1, message="there is no lerp"),
        result("add", "agree", 6, backend="mindtorch"),
        result("add", "agree", 6, backend="torch"),
    )
    assert lines[1:] == [
        "",
        "mindtorch: 100% of the model's 6 calls agree",
        "",
        "ms: 60% of the model's 10 calls agree, 3 differ, 1 missing",
        "  differ: gelu (3 calls): value [grad] (known)",
        "      net.py:7 in Net.head: y = f(x)",
        "  missing: lerp (1 call): there is no lerp",
        "      net.py:7 in Net.head: y = f(x)",
    ]


def test_what_was_not_compared_does_not_agree(tmp_path):
    lines = lines_for(
        tmp_path,
        result("add", "agree", 99_998),
        result("mul", "agree", 1, rejected=True),
        result("div", "skipped", 1),
    )
    assert "ms: 99.9% of the model's 100000 calls agree, 2 not compared" in lines


def test_the_tally_beside_the_call_file_is_shown(tmp_path):
    entry = {"op": "svd", "reason": "too large", "source": "net.py:9", "count": 1}
    tally = {"format": 1, "complete": True, "failure": "", "kept": 1, "recorded": 3, "unrecorded": [entry]}
    (tmp_path / "calls.trace.json").write_text(json.dumps(tally))
    assert lines_for(tmp_path, result("add", "agree", 3))[1:3] == [
        "Recorded 3 of 4 tensor calls (75%).",
        "  not recorded: svd (1 call, net.py:9): too large",
    ]
    (tmp_path / "calls.trace.json").write_text(json.dumps({**tally, "unrecorded": [1]}))
    assert "damaged" in lines_for(tmp_path, result("add", "agree", 3))[1]


def test_a_call_files_text_cannot_steer_the_terminal(tmp_path):
    lines = lines_for(tmp_path, result("add", "crash", 1, code="\x1b[2J\nx"))
    assert all(line.isprintable() for line in lines)
