"""One round of message passing, which serves edges between atoms and angles between edges.

Messages and updates both apply a layer to a link's features joined with those of its two ends.
That layer is linear before its activation, so each end is projected once, and a link only gathers
and adds. Where both start from the same features, one product and one kernel serve them.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from forcebench.kernels.fusable import Fusable
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula, Row

from ..layers.activations import ActivationForms
from ..layers.linear import TallProduct
from ..layers.potential import sum_rows

_FIRST_STEP = 0.1


class Links(NamedTuple):
    receiver: Tensor
    sender: Tensor
    weights: Tensor  # (links, 1)


class Multiples(NamedTuple):
    """Features that are a number for each link times one row, which is all that a product needs."""

    numbers: Tensor  # (links, 1)
    row: Tensor  # (1, channels)


Features = Tensor | Multiples


class Joined(NamedTuple):
    """Each is (rows, channels): of the links, and of the ends in either role."""

    own: Features
    receivers: Tensor
    senders: Tensor


def learnt_step(width: int) -> nn.Parameter:
    return nn.Parameter(torch.full((width,), _FIRST_STEP))


class JoinedLayer(nn.Module):
    """Only the weights, with rows in the order of `Joined`."""

    def __init__(self, widths: tuple[int, int, int], outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(sum(widths), outputs) / sum(widths) ** 0.5)
        self.bias = nn.Parameter(0.5 * torch.randn(outputs))


class Exchange(nn.Module):
    """Gives the links' new features, and each receiver's weighted sum of `heard` channels.

    If `sequential`, `updated` and `sums` give one each. Without `updates` the features stay.
    """

    def __init__(
        self,
        widths: tuple[int, int, int],
        heard: int,
        activation: str,
        *,
        updates: bool,
        sequential: bool,
        multiples: bool = False,
    ) -> None:
        super().__init__()
        self.widths, self.heard, self.product = list(widths), heard, TallProduct()
        self.message = JoinedLayer(widths, heard)
        if updates:
            self.update, self.step = JoinedLayer(widths, widths[0]), learnt_step(widths[0])
        self.both = None
        if updates and not sequential:
            self.both = LinkKernel(activation, -(-heard // widths[0]), True, multiples)
        else:
            self.only_sums = LinkKernel(activation, 1, False, multiples and not updates)
        if updates and sequential:
            self.only_update = LinkKernel(activation, 0, True, multiples)

    def forward(self, x: Joined, links: Links) -> tuple[Features, Tensor]:
        if self.both is None:
            return x.own, self.sums(x, links)
        padding = 0, self.both.blocks * self.widths[0] - self.heard
        weight, bias = (
            torch.cat([nn.functional.pad(of_message, padding), of_update], -1)
            for of_message, of_update in (
                (self.message.weight, self.update.weight),
                (self.message.bias, self.update.bias),
            )
        )
        sums, new = self.both(self._terms(x, weight, bias), links, x.own, self.step)
        return new, sums[:, : self.heard] if padding[1] else sums

    def sums(self, x: Joined, links: Links) -> Tensor:
        return self.only_sums(self._terms(x, self.message.weight, self.message.bias), links)[0]

    def updated(self, x: Joined, links: Links) -> Tensor:
        terms = self._terms(x, self.update.weight, self.update.bias)
        return self.only_update(terms, links, x.own, self.step)[0]

    def _terms(self, x: Joined, weight: Tensor, bias: Tensor) -> Joined:
        """Three, which are still to be gathered and added."""
        own, receivers, senders = weight.split(self.widths)
        return Joined(
            Multiples(x.own.numbers, x.own.row @ own)
            if isinstance(x.own, Multiples)
            else self.product(x.own, own),
            self.product(x.receivers, receivers, bias),
            self.product(x.senders, senders),
        )


class LinkKernel(Fusable):
    """Adds the terms and activates them. Their channels are in blocks of one width.

    The first `blocks` are messages, and give each receiver's sum. If it `updates`, one more
    follows, and gives the features x moved on by a step for each channel.
    """

    def __init__(self, activation: str, blocks: int, updates: bool, multiples: bool) -> None:
        super().__init__()
        self.forms = ActivationForms(activation)
        self.blocks, self.updates, self.multiples = blocks, updates, multiples

    def plain(
        self, terms: Joined, links: Links, x: Features | None = None, step: Tensor | None = None
    ) -> list[Tensor]:
        received = terms.receivers.index_select(0, links.receiver)
        sent = terms.senders.index_select(0, links.sender)
        messages = self.forms.plain(_dense(terms.own) + received + sent)
        results = []
        if x is not None and step is not None:
            change, width = messages, step.shape[0]
            if self.blocks:
                messages, change = messages.split([self.blocks * width, width], 1)
            results.append(_dense(x) + step * change)
        if self.blocks:
            rows = terms.receivers.shape[0]
            results.insert(0, sum_rows(messages * links.weights, links.receiver, rows))
        return results

    def native(
        self, terms: Joined, links: Links, x: Features | None = None, step: Tensor | None = None
    ) -> list[Tensor]:
        parts, receivers = self.blocks + self.updates, terms.receivers.shape[0]
        ends = [end.unflatten(1, (parts, -1)) for end in (terms.receivers, terms.senders)]
        inputs, rows = self.forms.inputs([*_operands(terms.own, parts, receivers), *ends]), []
        if self.blocks:
            inputs.append(links.weights)
            rows.append(receivers)
        if x is not None and step is not None:
            inputs += [*_operands(x, 1, receivers), _for_each(step[None], 1, receivers)]
            rows.append(links.receiver.shape[0])
        indices = [links.receiver, links.sender]
        return [y.flatten(1) for y in run(self.program, inputs, indices, rows)]

    def describe(self, formula: Formula) -> None:
        receiver, sender = formula.index(), formula.index()
        parts = self.blocks + self.updates

        def added() -> Any:
            own = self._features(formula, parts, receiver)
            return own + formula.input(parts)[receiver] + formula.input(parts)[sender]

        values = self.forms.formula(added)
        if self.blocks:
            weight = formula.input(1, channelled=False)[OWN_ROW]
            formula.add(formula.output(self.blocks), receiver, weight * values[: self.blocks])
        if self.updates:
            x, step = self._features(formula, 1, receiver), formula.input(1)[receiver]
            formula.add(formula.output(1), OWN_ROW, x + step * values[-1:])

    def _features(self, formula: Formula, parts: int, receiver: Row) -> Any:
        """Declares and reads what `_operands` gives."""
        if not self.multiples:
            return formula.input(parts)[OWN_ROW]
        return formula.input(1, channelled=False)[OWN_ROW] * formula.input(parts)[receiver]


def _dense(x: Features) -> Tensor:
    return x.numbers * x.row if isinstance(x, Multiples) else x


def _operands(x: Features, parts: int, receivers: int) -> list[Tensor]:
    if isinstance(x, Multiples):
        return [x.numbers, _for_each(x.row, parts, receivers)]
    return [x.unflatten(1, (parts, -1))]


def _for_each(row: Tensor, parts: int, receivers: int) -> Tensor:
    """A copy for each receiver, so that not every link adds its gradient into one row."""
    return row.unflatten(1, (parts, -1)).expand(receivers, -1, -1)
