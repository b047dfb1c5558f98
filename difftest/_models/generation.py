"""Compares greedy decoding by the logits of each step, and then by the tokens."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from difftest._models.errors import Expectation, TensorError, error_of
from difftest._models.faults import Fault, failure, wrong_values
from difftest._models.kernels import without_kernel_rounding
from difftest._models.narrowing import ModuleIncomparable, check_comparable
from difftest._models.sides import Bundle, GenerationPass, ModelSide
from difftest._models.snapshots import Snapshot
from difftest._models.worker.records import GENERATE, TOKENS, logits_key, step_and_row

_REQUEST = GenerationPass()


def generation_faults(side: ModelSide, snapshot: Snapshot) -> tuple[list[Fault], list[TensorError]]:
    """The first step that is wrong, if any, and the errors of all that was compared."""
    _check_reference(snapshot)
    answer = snapshot.run(side, _REQUEST)
    check_comparable(answer.outcome)
    if not answer.outcome.ok:
        return [failure(GENERATE, "generation", snapshot, snapshot.model, answer.reply)], []
    expectation, actual = snapshot.expectation(_REQUEST), answer.values
    if not any(name in actual for name in expectation.own):
        return [_misshapen(snapshot, "it gives no logits or tokens like PyTorch's")], []
    names = [name for name in expectation.own if name != TOKENS]
    steps, due = (
        max((step_and_row(name)[0] for name in own if name != TOKENS), default=0) for own in (actual, names)
    )
    parted = _parted_rows(expectation, actual)
    if steps != due and TOKENS in actual and TOKENS in expectation.own and not parted:
        # A port may feed its prompt in other pieces. Its steps cannot be paired then, and only its tokens count.
        names = []
    errors = expectation.errors(actual, names, share=side.tolerance_factor)
    errors = without_kernel_rounding(side, snapshot, _REQUEST, expectation, errors)
    compared, tied = list[TensorError](), set[int]()
    for name, error in errors.items():
        step, row = step_and_row(name)
        if row not in tied:
            compared.append(error)
            if error.exceeds:
                return [_wrong(snapshot, name, f"at step {step}, a logit of row {row}", error)], compared
            if row in parted and _is_near_tie(expectation, name):
                tied.add(row)
    if TOKENS in actual and TOKENS in expectation.own:
        return list(_token_faults(snapshot, expectation, actual, tied, bool(errors))), compared
    if steps != due and not tied:
        return [_misshapen(snapshot, f"it takes {steps} steps, not {due}")], compared
    return [], compared


def _check_reference(snapshot: Snapshot) -> None:
    reference = snapshot.reference
    first, wide = (snapshot.run(side, _REQUEST) for side in (reference.single, reference.double))
    for answer, doing in ((first, ""), (wide, " in float64")):
        if not answer.outcome.ok:
            raise ModuleIncomparable(f"generate fails on {reference.name}{doing}: {answer.outcome.error}")
    if not first.values:
        raise ModuleIncomparable("generate returns neither logits nor tokens, and never calls the model")
    again = snapshot.reseeded(snapshot.seed + 1).run(reference.single, _REQUEST)
    is_repeated = again.outcome.ok and list(again.values) == list(first.values)
    if not (
        is_repeated
        and all(np.array_equal(first.values[name], again.values[name], True) for name in first.values)
    ):
        raise ModuleIncomparable("generate draws random numbers; make it decode greedily")


def _parted_rows(expectation: Expectation, actual: Bundle) -> set[int]:
    """The rows in which the backend, or PyTorch in float64, may have chosen another token than PyTorch did."""
    rows = {step_and_row(name)[1] for name in expectation.own if name != TOKENS} or {0}
    if not all(TOKENS in side for side in (actual, expectation.own, expectation.truth)):
        return rows
    own, others = expectation.own[TOKENS], (actual[TOKENS], expectation.truth[TOKENS])
    if any(tokens.shape != own.shape for tokens in others):
        return rows
    differs = (others[0] != own) | (others[1] != own)
    if own.shape[:1] != (len(rows),):
        return rows if differs.any() else set()
    return {row for row in rows if differs[row].any()}


def _is_near_tie(expectation: Expectation, name: str) -> bool:
    """Whether either of two tokens may win, with logits that are right."""
    rights = expectation.rights(name)
    logits = rights[-1].ravel().astype(float)
    allowed = np.broadcast_to(expectation.tolerance(name, rights), rights[-1].shape).ravel()
    best = np.argsort(logits)[-2:]
    has_other_winner = rights[0].argmax() != rights[-1].argmax()
    return len(best) == 2 and bool(has_other_winner or np.ptp(logits[best]) <= allowed[best].sum())


def _token_faults(
    snapshot: Snapshot, expectation: Expectation, actual: Bundle, tied: set[int], has_logits: bool
) -> Iterator[Fault]:
    own, given = expectation.own[TOKENS], actual[TOKENS]
    if not has_logits:
        # Only PyTorch's disturbed runs can tell then which tokens hang on rounding.
        error = expectation.errors(actual, [TOKENS])[TOKENS]
    else:
        rows = sum(logits_key(1, row) in expectation.own for row in range(own.size))
        if tied and (given.shape != own.shape or own.shape[:1] != (rows,)):
            return
        allowed = np.zeros(own.shape)
        allowed[sorted(tied)] = np.inf
        error = error_of(given, [own], allowed, "int64")
    if error.exceeds:
        yield _wrong(snapshot, TOKENS, "the list of tokens" if error.is_misshapen else "a token", error)


def _wrong(snapshot: Snapshot, name: str, what: str, error: TensorError) -> Fault:
    return replace(
        wrong_values(GENERATE, "generation", snapshot, snapshot.model, what, error), generated=name
    )


def _misshapen(snapshot: Snapshot, message: str) -> Fault:
    return Fault(GENERATE, "generation", snapshot, snapshot.model, "differ", "structure", message)
