import pytest

from difftest._cluster import resources_for
from difftest._data.options import Options
from difftest._data.outcomes import BackendInfo
from difftest._run.scope import chosen_devices


@pytest.mark.parametrize(
    ("ms", "torch", "incomplete"),
    [(["cpu", "gpu"], ["cpu"], False), (["cpu"], ["cpu", "gpu"], True), (["cpu"], ["cpu"], True)],
)
def test_only_the_reference_may_lack_a_requested_device(ms, torch, incomplete):
    problems = []
    described = {
        "ms": BackendInfo(devices=dict.fromkeys(ms, 1)),
        "torch": BackendInfo(devices=dict.fromkeys(torch, 1)),
    }
    chosen = chosen_devices(Options(devices=("gpu",), reference="torch"), described, problems)
    assert bool(problems) == incomplete
    assert chosen == {"ms": ms[1:], "torch": torch[1:]}


def test_accelerator_work_asks_dask_for_the_documented_resource():
    assert [resources_for(device) for device in ("cpu", "gpu", "ascend")] == [None, {"GPU": 1}, {"ASCEND": 1}]
