"""A case's deep samples, which are derived from its own.

The dtypes and edges of a case's own samples say on which inputs PyTorch defines the op. The deep samples
combine those, and go further along them, but add no edge that the case leaves out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from difftest._data.calls import DEEP, Call, is_optimizer
from difftest._data.case import Case, Context
from difftest._plan.depth import arguments, magnitudes, pairs, ranks, sharing, sizes
from difftest._plan.depth.profile import CaseProfile

_KINDS = (
    pairs.of_features,
    arguments.option_triples,
    arguments.odd_numbers,
    arguments.odd_geometry,
    magnitudes.whole_range,
    magnitudes.small_in_float16,
    magnitudes.mixed_dtypes,
    sizes.larger,
    sharing.same_tensor_twice,
    sharing.given_out,
    ranks.high_ranks,
    sizes.split_in_every_dtype,
)


def deep_samples(case: Case, own: Sequence[Call], context: Context) -> Iterator[Call]:
    calls = [call for family in case.deep for call in family(context)]
    profile = CaseProfile.of(case, own, context)
    # A user's case that has no edge samples is a few calls written by hand, and gets no derived ones.
    if case.is_deepened and profile.ordinary and (case.family or profile.edges) and not is_optimizer(case.op):
        calls += [call for kind in _KINDS for call in kind(profile)]
    seen = {_content(call) for call in own}
    for call in calls:
        if _content(call) not in seen:
            seen.add(_content(call))
            yield replace(call, id=DEEP + call.id)


def _content(call: Call) -> bytes:
    return replace(call, id="").digest
