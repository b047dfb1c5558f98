"""The check `overlap`: one compiled function, called on inputs that lie apart and then on ones that overlap."""

from difftest._checks.builtin.output import Output
from difftest._data.tasks import PlannedCall
from difftest.adapter import Adapter


class OverlappingLater(Output):
    """A compiler may reorder a write and a read of what were different tensors, and not look again at the next call."""

    name = "overlap"
    order = 10
    modes = ("graph", "lax", "pijit")
    batchable = asks_native = takes_plain_calls = False
    reference_mode = None

    def offered_by(self, adapter: Adapter) -> bool:
        return "again" in adapter.checks

    def applies(self, planned: PlannedCall) -> bool:
        return planned.call.overlaps_later


CHECK = OverlappingLater()
