"""A case's deep samples, which are derived from its own.

The dtypes and edges of a case's own samples say on which inputs PyTorch defines the op. The deep samples
combine those, and go further along them, but add no edge that the case leaves out.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from difftest._data.calls import DEEP, Call, is_optimizer
from difftest._data.case import Case, Context
from difftest._plan.depth import arguments, long_axes, magnitudes, pairs, ranks, repeats, sharing, sizes
from difftest._plan.depth.profile import CaseProfile
from difftest._plan.trials import Trials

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


def deep_samples(case: Case, own: Sequence[Call], context: Context, trials: Trials) -> Iterator[Call]:
    calls = [call for family in case.deep for call in family(context)]
    profile, repeated = CaseProfile.of(case, own, context), list[Call]()
    if case.is_deepened and profile.ordinary and not is_optimizer(case.op):
        # A user's case that has no edge samples does not say which values the op takes, so only its shapes vary.
        calls += [call for kind in _KINDS if case.family or profile.edges for call in kind(profile)]
        if context.deep:
            # These test kernels and not compilers.
            calls += _marked(magnitudes.in_all_operands(profile), compiled=False)
            calls += _marked(repeats.cotangent_layouts(profile), compiled=False)
            calls += _marked(long_axes.learned(profile, trials), compiled=False)
            repeated = _marked(repeats.called_again(profile), compiled=False)
            calls += _marked(long_axes.wide_integer_reductions(profile, trials), compiled=True)
    for call in (*_without_repeats(calls, own), *repeated):
        yield replace(call, id=DEEP + call.id)


def _marked(calls: Iterable[Call], compiled: bool) -> list[Call]:
    return [replace(call, compiled=compiled) for call in calls]


def _without_repeats(calls: Iterable[Call], own: Iterable[Call]) -> Iterator[Call]:
    seen = {_content(call) for call in own}
    for call in calls:
        if _content(call) not in seen:
            seen.add(_content(call))
            yield call


def _content(call: Call) -> bytes:
    return replace(call, id="").digest
