"""The ways in which an accelerated model runs: one strategy, or under `auto` the one for a call."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from forcebench.core.progress import say
from forcebench.integrations.common.checked_call import cause_of
from forcebench.integrations.common.tally import Tally
from forcebench.strategies.auto import Work, reads_table
from forcebench.verify.comparison import worst
from forcebench.verify.verdict import Verdict

Way = TypeVar("Way")

# The packages switch on `requires_grad` in their arguments, which a caller may then pass again.
_CAME_WITHOUT_GRADIENT = WeakIdKeyDictionary()


class Choice(Generic[Way]):
    """`like` has the model's dtype and device."""

    def __init__(
        self, strategy: str, build: Callable[[str], Way], like: Tensor, has_tables: bool
    ) -> None:
        names = [strategy]
        if strategy == "auto":
            names = ["custom_op", *["tabulated"] * (has_tables and reads_table(Work(like)))]
        self.ways = {name: build(name) for name in names}
        self._usual = names[0]

    def way_for(self, work: Work) -> Way:
        return self.ways["tabulated" if len(self.ways) > 1 and reads_table(work) else self._usual]

    def verdict(self, judge: Callable[[str], Verdict], first: bool) -> Verdict:
        """On every way. A table that fails the `first` check leaves its calls to the kernels."""
        if not (exact := judge(self._usual)).ok or len(self.ways) == 1:
            return exact
        try:
            table = judge("tabulated")
        except Exception as error:
            table = Verdict(doubt=cause_of(error))
        if table.ok:
            return max(exact, table, key=lambda verdict: worst(verdict.errors.values()))
        if not first:
            return table
        del self.ways["tabulated"]
        say(f"auto does without tables: {table.reason or table.doubt}")
        return exact

    def __str__(self) -> str:
        return self._usual if len(self.ways) == 1 else "tabulated where it pays, else custom_op"


def tallied(tally: Tally, way: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The call of an `Engine` or a `Replacement`, either of which may do without its tables."""
    result = way(*args, **kwargs)
    tally.on_tables += way.has_read_a_table()
    return result


def caller_differentiates(arguments: Iterable[Tensor]) -> bool:
    """Whether one of them was made to need a gradient. Ask before the package has seen them."""
    found = False
    for x in arguments:
        if x.requires_grad:
            found |= x not in _CAME_WITHOUT_GRADIENT
        elif x.is_floating_point():
            _CAME_WITHOUT_GRADIENT[x] = True
    return found and torch.is_grad_enabled()


def trains(model: nn.Module) -> bool:
    """Otherwise a graph of its forces can only be meant for a derivative in the positions."""
    return model.training and any(x.requires_grad for x in model.parameters())
