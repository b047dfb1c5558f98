"""Given only an op's name, its family finds the op's real bugs, and raises no alarm over rounding."""

import pytest

import difftest

pytestmark = pytest.mark.slow

BOTH = ("ms", "mindtorch")
# The op, its backends, the check, the start of the sample's id, and the kinds or verdicts that fit.
BUGS = [
    ("maximum", BOTH, "output", "nan", "nonfinite"),
    ("clamp", BOTH, "output", "nan", "nonfinite"),
    ("nn.functional.relu", BOTH, "output", "nan", "nonfinite"),
    ("signbit", BOTH, "output", "zero", "value"),
    ("nextafter", BOTH, "output", "values", "value"),
    ("tanh", BOTH, "output", "sweep", "precision value"),
    ("erfinv", BOTH, "output", "domain-near-float64", "precision value"),
    ("log1p", BOTH, "output", "tiny", "precision value"),
    ("argmin", ["ms"], "output", "empty", "raises"),
    ("cummin", ["ms"], "output", "values", "dtype"),
    ("index_select", BOTH, "output", "negative-index", "accepts"),
    ("div", ["ms"], "output", "trunc-limits", "value"),
    ("floor_divide", ["ms"], "output", "zero-1-int64", "accepts"),
    ("floor_divide", ["mindtorch"], "output", "values-float32", "value"),
    ("linalg.inv", ["mindtorch"], "output", "singular", "accepts"),
    ("linalg.cholesky", BOTH, "output", "empty", "crash"),
    ("linalg.svd", ["mindtorch"], "output", "empty", "crash"),
    ("nn.functional.selu", BOTH, "grad", "values", "value"),
    ("cumprod", BOTH, "grad", "zero", "value nonfinite"),
]
HARMLESS = [
    ("linalg.svd", ["mindtorch"], "output", "4x4-float32"),
    ("linalg.eigh", ["mindtorch"], "output", "4x4-float32"),
    ("matmul", BOTH, "output", "8x96-96x8"),
    ("prod", BOTH, "grad", "zero"),
]
NUMPY_BACKED = ["linalg.eigh", "linalg.eigvalsh", "linalg.lu_factor", "fft.fft", "fmin"]


@pytest.fixture(scope="module")
def results():
    ops = {row[0] for row in BUGS + HARMLESS} | set(NUMPY_BACKED)
    options = {"modes": ["eager"], "checks": ["output", "grad"], "dtypes": ["float32", "float64", "int64"]}
    return difftest.run(
        *sorted(ops), backends=[*BOTH, "torch"], known=False, triage=False, depth=False, **options
    ).results


def of(results, op, backend, check, sample):
    wanted = (op, backend, check)
    return [r for r in results if (r.op, r.backend, r.check) == wanted and r.sample.startswith(sample)]


@pytest.mark.parametrize(("op", "backends", "check", "sample", "kinds"), BUGS)
def test_the_bug_is_found(results, op, backends, check, sample, kinds):
    for backend in backends:
        found = {kind for r in of(results, op, backend, check, sample) for kind in r.kinds or [r.verdict]}
        assert found & set(kinds.split()), f"{backend} gave {found}"


@pytest.mark.parametrize(("op", "backends", "check", "sample"), HARMLESS)
def test_rounding_and_free_choices_agree(results, op, backends, check, sample):
    for backend in backends:
        assert {r.verdict for r in of(results, op, backend, check, sample)} == {"agree"}


@pytest.mark.parametrize("op", NUMPY_BACKED)
def test_mindtorch_refuses_the_gradient_as_declared(results, op):
    first = of(results, op, "mindtorch", "grad", "")[0]
    assert (first.verdict, first.rejected) == ("agree", True)
    assert "[numpy backward issue.]" in first.message


def test_no_case_is_at_fault(results):
    assert [(r.op, r.sample, r.message) for r in results if r.verdict == "error"] == []
