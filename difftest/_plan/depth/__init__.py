"""A case's deep samples, which are derived from its own.

The dtypes and edges of a case's own samples say on which inputs PyTorch defines the op. The deep samples
combine those, and go further along them, but add no edge that the case leaves out.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from difftest._data.calls import DEEP, Call, is_optimizer
from difftest._data.case import Case, Context
from difftest._plan.axes import TryCalls
from difftest._plan.depth import arguments, long_axes, magnitudes, pairs, ranks, repeats, sharing, sizes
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
# These and the long axes test kernels and not compilers. Every case gets them, but not in the quick tier.
_OF_EAGER_MODE = (magnitudes.in_all_operands, repeats.called_again, repeats.cotangent_layouts)


def deep_samples(case: Case, own: Sequence[Call], context: Context, try_calls: TryCalls) -> Iterator[Call]:
    calls = [call for family in case.deep for call in family(context)]
    profile = CaseProfile.of(case, own, context)
    if case.is_deepened and profile.ordinary and not is_optimizer(case.op):
        # A user's case that has no edge samples does not say which values the op takes, so only its shapes vary.
        calls += [call for kind in _KINDS if case.family or profile.edges for call in kind(profile)]
        if context.deep:
            calls += [call for kind in _OF_EAGER_MODE for call in kind(profile)]
            calls += long_axes.learned(profile, try_calls)
    seen = {_content(call) for call in own}
    for call in calls:
        if _content(call) not in seen or call.id.startswith("repeat-"):
            seen.add(_content(call))
            yield replace(call, id=DEEP + call.id)


def is_for_eager_mode(call: Call) -> bool:
    """Whether this sample of a plan is of a kind that compiled modes take only in a thorough run."""
    return bool(re.search(rf"{DEEP}(all|repeat|cotangent|axis)-", call.id))


def _content(call: Call) -> bytes:
    return replace(call, id="").digest
