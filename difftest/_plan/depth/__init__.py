"""A case's deep samples, which are derived from its own.

The dtypes and edges of a case's own samples say on which inputs PyTorch defines the op. The deep samples
combine those, and go further along them, but add no edge that the case leaves out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from difftest._data.calls import DEEP, Call, is_optimizer
from difftest._data.case import Case, Context
from difftest._plan.depth import arguments, magnitudes, pairs, ranks, sharing, sizes
from difftest._plan.depth.survey import Survey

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
    survey = Survey.of(case, own, context)
    # A case of a few calls that its author has written out is taken as it is.
    if case.is_deepened and survey.ordinary and (case.family or survey.edges) and not is_optimizer(case.op):
        calls += [call for kind in _KINDS for call in kind(survey)]
    seen = {_content(call) for call in own}
    for call in calls:
        if _content(call) not in seen:
            seen.add(_content(call))
            yield replace(call, id=DEEP + call.id)


def _content(call: Call) -> bytes:
    return replace(call, id="").digest
