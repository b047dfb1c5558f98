import json

from difftest._data.manifests import RunInfo
from difftest._data.options import Options
from difftest._data.results import Result
from difftest._store.run_reader import StoredRun
from difftest._trace.porting import summary


def result(op, verdict, count, *, backend="ms", check="output", code="y = f(x)", **fields):
    meta = {"source": "net.py:7", "code": code, "module": "Net.head", "count": count}
    return Result(op, op, backend, f"ops.{op}_", "cpu", "eager", check, verdict, **{"meta": meta, **fields})


def lines_for(folder, *results):
    (folder / "results.jsonl").write_text("".join(json.dumps(each.to_json()) + "\n" for each in results))
    info = RunInfo(options=Options(selection=(str(folder / "calls.jsonl"),), reference="torch"))
    return summary(StoredRun(folder, info))


def test_other_runs_have_no_summary(tmp_path):
    metas = [None, "mine", {"count": "many", "source": "a"}, {"count": 1}]
    assert lines_for(tmp_path, *(result("add", "agree", 1, meta=meta) for meta in metas)) == []


def test_each_phase_gets_a_verdict_gravest_first(tmp_path):
    library = {
        "source": "net.py:9",
        "code": "clip(p)",
        "count": 1,
        "phase": "update",
        "library": "lib/a.py:3: f(x)",
    }
    lines = lines_for(
        tmp_path,
        result("add", "agree", 6),
        result("add", "agree", 6, check="grad"),
        result("gelu", "agree", 3),
        result("gelu", "differ", 3, check="grad", kind="value", known=True),
        result("lerp", "unsupported", 1, message="there is no lerp", meta=library),
        result("add", "differ", 6, check="backward", backend="mindtorch"),
        result("add", "agree", 6, backend="mindtorch"),
        result("add", "agree", 6, backend="torch"),
    )
    assert lines[1:] == [
        "ms: backward differs (calls: 3 differing, 6 agreeing)",
        "  gelu, as ops.gelu_, differs: value [known]",
        "    net.py:7 in Net.head: y = f(x)",
        "ms: update lacks ops (calls: 1 missing)",
        "  lerp, as ops.lerp_, is missing: there is no lerp",
        "    net.py:9: clip(p)",
        "    through lib/a.py:3: f(x)",
        "ms: forward agrees (calls: 9 agreeing)",
        "ms: nothing of the set-up was recorded and compared",
        "mindtorch: forward agrees (calls: 6 agreeing)",
        "mindtorch: nothing of the backward or update or set-up was recorded and compared",
        "  With a private switch that the script does not set, backward() still fails for add.",
    ]


def test_what_was_not_compared_does_not_agree(tmp_path):
    results = (
        result("add", "agree", 99_998),
        result("mul", "agree", 1, rejected=True),
        result("div", "skipped", 1),
    )
    assert "ms: forward is not compared in full (calls: 2 not compared, 99,998 agreeing)" in lines_for(
        tmp_path, *results
    )


def test_the_summary_fits_a_screen(tmp_path):
    checks = [(backend, check) for backend in ("ms", "mindtorch") for check in ("output", "grad")]
    lines = lines_for(
        tmp_path, *(result(f"op{n}", "differ", 1, backend=b, check=c) for n in range(50) for b, c in checks)
    )
    assert len(lines) <= 24
    assert sum(" more." in line for line in lines) == 4


def test_the_tally_beside_the_call_file_is_shown(tmp_path):
    entry = {"op": "svd", "reason": "too large", "source": "net.py:9", "count": 1}
    tally = {"format": 1, "complete": True, "failure": "", "kept": 1, "recorded": 3, "unrecorded": [entry]}
    (tmp_path / "calls.trace.json").write_text(json.dumps(tally))
    assert (
        lines_for(tmp_path, result("add", "agree", 3))[1]
        == "Not recorded, and so not compared: svd. calls.trace.json says why."
    )
    (tmp_path / "calls.trace.json").write_text(json.dumps({**tally, "unrecorded": [1]}))
    assert "damaged" in lines_for(tmp_path, result("add", "agree", 3))[1]


def test_a_call_files_text_cannot_steer_the_terminal(tmp_path):
    lines = lines_for(tmp_path, result("add", "crash", 1, code="\x1b[2J\nx"))
    assert all(line.isprintable() for line in lines)


def test_where_room_is_short_the_librarys_line_is_still_given(tmp_path):
    def call(op, backend, phase, check="output", verdict="differ"):
        meta = {"source": "net.py:9", "count": 1, "phase": phase, "library": f"lib/{op}.py:3: {op}(x)"}
        return result(op, verdict, 1, backend=backend, check=check, meta=meta)

    results = [
        call(op, backend, *rest)
        for backend in ("a", "b", "c")
        for op, *rest in [
            ("cat", "forward"),
            ("mul", "forward", "grad"),
            ("add", "update"),
            ("ones", "set-up"),
        ]
    ]
    lines = lines_for(tmp_path, *results)
    assert lines.count("    through lib/cat.py:3: cat(x)") == lines.count("  In mul at lib/mul.py:3.") == 3
