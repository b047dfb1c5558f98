"""The framework raises while it makes a call's inputs."""

from conftest import tensor


def expanded(op, dtype="float32"):
    return {
        "id": f"{op}-{dtype}",
        "op": op,
        "args": [{**tensor([[1, 2], [1, 2]], dtype), "layout": "expanded"}],
    }


def test_an_error_in_a_layout_is_one_cause_unless_a_limitation_covers_it(cli):
    calls = cli.write_calls([expanded("sin"), expanded("exp"), expanded("abs"), expanded("abs", "int64")])
    assert cli.planted("run", calls, "--backends", "plain,viewless", "--out", "run").returncode == 1
    assert cli.row(sample="abs-int64")["verdict"] == "unsupported"
    findings = cli.json("run/findings.json")
    assert [(finding["kind"], finding["label"]) for finding in findings] == [("raises", "")] * 3
    assert "cannot make the expanded layout: no view" in findings[0]["message"]
    assert len(cli.json("run/causes.json")) == 1
    script = cli.script(findings[0])
    assert script.returncode == 1 and "no view" in script.stderr


def test_an_error_in_making_a_tensor_is_no_lack_of_its_dtype_if_another_can_be_made(cli):
    calls = cli.write_calls([{"op": "sin", "args": [tensor([[[[[1.0]]]]])]}])
    assert cli.planted("run", calls, "--backends", "plain,viewless", "--out", "run").returncode == 1
    assert "too many axes" in cli.script(cli.finding(kind="raises")).stderr


def test_a_reference_that_cannot_make_an_input_has_not_rejected_the_call(cli):
    cli.planted("run", cli.write_calls([expanded("sin")]), "--backends", "viewless,plain", "--out", "run")
    assert cli.row(backend="plain")["verdict"] == "skipped"
