"""The two steps of message passing, which serve edges between atoms and angles between edges.

Both apply one layer to a link's features joined with those of its two ends. That layer is linear
before its activation, so each end is projected once, and a link only gathers and adds.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from forcebench.kernels.expression import Expression
from forcebench.kernels.fusable import Fusable
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula, Row

from ..layers.linear import TallProduct
from ..layers.potential import sum_rows
from .activation import Activation


class Links(NamedTuple):
    receiver: Tensor
    sender: Tensor
    weights: Tensor  # (links, 1)


class Joined(NamedTuple):
    """Features, each of (rows, channels): of the links, and of the ends in either role."""

    own: Tensor
    receivers: Tensor
    senders: Tensor


class JoinedLinear(nn.Module):
    """Gives the three terms, which are still to be gathered and added."""

    def __init__(self, widths: tuple[int, int, int], outputs: int) -> None:
        super().__init__()
        self.widths = list(widths)
        self.weight = nn.Parameter(torch.randn(sum(widths), outputs) / sum(widths) ** 0.5)
        self.bias = nn.Parameter(0.5 * torch.randn(outputs))
        self.product = TallProduct()

    def forward(self, x: Joined) -> Joined:
        own, receivers, senders = self.weight.split(self.widths)
        return Joined(
            self.product(x.own, own),
            self.product(x.receivers, receivers, self.bias),
            self.product(x.senders, senders),
        )


class _OnLinks(Fusable):
    def __init__(self, activation: str) -> None:
        super().__init__()
        self.activation = Activation(activation)

    def activated(self, terms: Joined, links: Links) -> Tensor:
        received = terms.receivers.index_select(0, links.receiver)
        return self.activation(terms.own + received + terms.senders.index_select(0, links.sender))

    def launch(self, terms: Joined, links: Links, others: list[Tensor], rows: int) -> Tensor:
        inputs = [term.unsqueeze(1) for term in terms]
        inputs += [*(term.detach() for term in inputs), *others]
        return run(self.program, inputs, [links.receiver, links.sender], [rows])[0].squeeze(1)

    def value(self, formula: Formula) -> tuple[Expression, Row]:
        """Declares what `launch` passes before `others`. Gives `activated`, and the receiver."""
        receiver, sender = formula.index(), formula.index()
        x, fixed = (
            sum(formula.input(1)[row][0] for row in (OWN_ROW, receiver, sender)) for _ in range(2)
        )
        return self.activation.formula(x, fixed), receiver


class MessageSum(_OnLinks):
    """Each receiver's weighted sum over its links."""

    def plain(self, terms: Joined, links: Links) -> Tensor:
        messages = self.activated(terms, links) * links.weights
        return sum_rows(messages, links.receiver, terms.receivers.shape[0])

    def native(self, terms: Joined, links: Links) -> Tensor:
        return self.launch(terms, links, [links.weights], terms.receivers.shape[0])

    def describe(self, formula: Formula) -> None:
        value, receiver = self.value(formula)
        weight = formula.input(1, channelled=False)[OWN_ROW][0]
        formula.add(formula.output(1), receiver, weight * value)


class LinkUpdate(_OnLinks):
    """The links' features x, moved on by a learnt step for each channel."""

    def plain(self, terms: Joined, links: Links, x: Tensor, step: Tensor) -> Tensor:
        return x + step * self.activated(terms, links)

    def native(self, terms: Joined, links: Links, x: Tensor, step: Tensor) -> Tensor:
        # A copy for each receiver, so that not every link adds its gradient into one row.
        steps = step.expand(terms.receivers.shape[0], 1, -1)
        return self.launch(terms, links, [x.unsqueeze(1), steps], x.shape[0])

    def describe(self, formula: Formula) -> None:
        value, receiver = self.value(formula)
        x, step = formula.input(1)[OWN_ROW][0], formula.input(1)[receiver][0]
        formula.add(formula.output(1), OWN_ROW, x + step * value)


class DirectedSum(Fusable):
    """Each atom's (3, channels) sum of an edge's vector times the row of x that `source` names."""

    def plain(
        self, x: Tensor, source: Tensor, vectors: Tensor, centre: Tensor, atoms: int
    ) -> Tensor:
        return sum_rows(vectors[:, :, None] * x.index_select(0, source)[:, None], centre, atoms)

    def native(
        self, x: Tensor, source: Tensor, vectors: Tensor, centre: Tensor, atoms: int
    ) -> Tensor:
        return run(self.program, [x.unsqueeze(1), vectors], [source, centre], [atoms])[0]

    def describe(self, formula: Formula) -> None:
        source, centre = formula.index(), formula.index()
        x, vectors = formula.input(1)[source][0], formula.input(3, channelled=False)[OWN_ROW]
        formula.add(formula.output(3), centre, vectors * x)
