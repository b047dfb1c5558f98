from dataclasses import replace

import pytest

from difftest._data.manifests import INTERRUPTED
from difftest._data.options import Options
from difftest._report import terminal
from difftest._report.tally import Ending, Tally
from difftest._store.run_reader import StoredRun


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({}, "Interrupted; go on with `difftest run --resume --out 'my run'`."),
        ({"kind": "fuzz"}, "Interrupted."),
        ({"pending_options": Options()}, "Interrupted."),
    ],
)
def test_only_a_run_that_can_be_resumed_is_given_the_command(with_a_run, monkeypatch, capsys, fields, advice):
    monkeypatch.chdir(with_a_run.folder)
    run = StoredRun.open((with_a_run.folder / "run").rename("my run"))
    run = replace(run, info=replace(run.info, state="interrupted", **fields))
    terminal.show(Ending(run, Tally(), [], [], INTERRUPTED))
    assert capsys.readouterr().out.splitlines()[-1].startswith(advice)
