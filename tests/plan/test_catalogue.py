"""What the catalogue adds to a case."""

from difftest import Case, array
from difftest._data.calls import PROGRAM, Call, Ref
from difftest._data.tasks import PlannedCall
from difftest._plan.catalogue import Catalogue


def test_what_detaches_a_tensor_has_a_conventional_gradient():
    own = [Case(name, function=f"def f(x): return x * x.{name}()") for name in ("detach", "exp")]
    Catalogue(own)
    assert [case.conventional_grad for case in own] == [True, False]
    for op, is_conventional in (("Tensor.detach", True), ("Tensor.exp", False)):
        program = Call("", PROGRAM, (array([1.0]),), steps=(Call("", op, (Ref("x0"),)),))
        assert Catalogue().case_of(program).conventional_grad == is_conventional


def test_a_random_ops_deterministic_call_is_still_of_the_shipped_case():
    case = Catalogue().cases["nn.functional.dropout"]
    planned = PlannedCall(case, Call("", case.op, (array([1.0]),), {"training": False}))
    assert planned.case.compare != "random"
    assert (planned.case.family, planned.case.sharing) == ("sampling", "optional")
