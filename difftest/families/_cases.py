"""Cases in one line. Keywords that these functions do not name go to `Case`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from difftest._data.case import Case, Samples
from difftest.families._axes import along_axes
from difftest.families._elementwise import elementwise
from difftest.families._values import DEFAULT_DTYPES, REALS, Domain


def unary(
    name: str,
    *,
    domain: Domain = REALS,
    poles: Sequence[float] = (),
    dtypes: Iterable[str] = DEFAULT_DTYPES,
    without: str | Iterable[str] = (),
    extra: Sequence[Samples] = (),
    **options: Any,
) -> Case:
    """An elementwise op of `input`. `extra` adds samples to the family's."""
    samples = elementwise(domain, poles=poles, dtypes=dtypes, without=without)
    return _case(name, [*samples, *extra], {"params": "input", "compare": "elementwise", **options})


def binary(
    name: str,
    *,
    domains: tuple[Domain, Domain] = (REALS, REALS),
    dtypes: Iterable[str] = DEFAULT_DTYPES,
    without: str | Iterable[str] = (),
    extra: Sequence[Samples] = (),
    **options: Any,
) -> Case:
    """An elementwise op of `input` and `other`, which broadcast."""
    samples = elementwise(*domains, dtypes=dtypes, without=without)
    return _case(name, [*samples, *extra], {"params": "input, other", "compare": "elementwise", **options})


def reduction(
    name: str,
    *,
    whole: bool = True,
    keepdim: bool = True,
    several: bool = False,
    domain: Domain = REALS,
    dtypes: Iterable[str] = DEFAULT_DTYPES,
    without: str | Iterable[str] = (),
    extra: Sequence[Samples] = (),
    **options: Any,
) -> Case:
    """An op of `input, dim=None, keepdim=False`. A bare `numpy` name gets `axis` and `keepdims`."""
    samples = along_axes(
        whole=whole, keepdim=keepdim, several=several, domain=domain, dtypes=dtypes, without=without
    )
    if isinstance(formula := options.get("numpy"), str) and formula.isidentifier():
        options["numpy"] = f"np.{formula}(input, axis=dim, keepdims=keepdim)"
    return _case(name, [*samples, *extra], {"params": "input, dim=None, keepdim=False", **options})


def function(samples: Sequence[Samples], **options: Any) -> Callable[[Callable[..., Any]], Case]:
    """Turns a short function in PyTorch's spelling into a case of the same name."""
    if callable(samples):
        raise ValueError("give the decorator its samples, as in @function(broadcasting(1))")
    return lambda written: Case(written.__name__, samples, function=written, **options)


def _case(name: str, samples: Sequence[Samples], options: dict[str, Any]) -> Case:
    if isinstance(formula := options.get("numpy"), str) and formula.isidentifier():
        options["numpy"] = f"np.{formula}"
    return Case(name, samples, **options)
