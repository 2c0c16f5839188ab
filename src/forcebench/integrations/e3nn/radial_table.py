"""A convolution's weights from a table, where the model makes them from edge lengths alone."""

import math
from functools import partial

import torch
from torch import Tensor

from forcebench.errors import Unsupported
from forcebench.integrations.e3nn.deferred import form_of, own_copy
from forcebench.integrations.e3nn.forms import Projected
from forcebench.integrations.e3nn.tape import Step, Tape
from forcebench.kernels.lookup import TERMS, Lookup, as_topology, lookups
from forcebench.models.equivariant.convolution import Convolution
from forcebench.tables.fitting import Attempts, fitted
from forcebench.tables.pieces import Pieces
from forcebench.verify.tolerances import tolerance

_END_STEP = 0.25  # Å; the cutoff is not known, so the table ends at the next such step
_COMPARED_EDGES = 32

Found = tuple[list[Lookup], list[Step]]  # the rows of the tables, and the steps that they skip


class RadialTable:
    def __init__(self, convolution: Convolution) -> None:
        self._convolution = convolution
        self._pieces: Pieces | None = None
        self.pieces_used, self.attempts = 0, Attempts()

    def anew(self) -> "RadialTable":
        return RadialTable(self._convolution)

    def instead_of(self, weights: Tensor, tape: Tape) -> Found | None:
        """None where no table will do."""
        self.pieces_used = 0
        return self.attempts(partial(self._tables, weights, tape))

    def _tables(self, weights: Tensor, tape: Tape) -> Found | str:
        if (step := tape.step_of(weights)) is None:
            return "a convolution's weights depend on more than the edge's length"
        lengths, skipped = step.lengths.reshape(-1).to(weights.dtype), dict[Step, Tensor]()
        shortest, longest = torch.stack(lengths.detach().aminmax()).tolist()
        if not 0 < shortest <= longest < math.inf:
            return "an edge's length is zero or not finite"
        pieces = self._pieces
        if pieces is None or not pieces.suits(lengths) or pieces.borders[-1] <= longest:
            pieces = Pieces.within((longest // _END_STEP + 1) * _END_STEP, lengths)

        def by_kernel(nodes: Tensor, kinds: Tensor | None) -> list[Tensor]:
            skipped.clear()
            return self._convolution.by_kernel(step.replay(nodes, skipped))

        try:
            with tape.paused():
                pieces, tables, _ = fitted(by_kernel, pieces.reaching(shortest), None)
        except RuntimeError as error:  # as from a step that names the number of edges
            raise Unsupported(str(error).partition("\n")[0]) from None
        found = lookups(as_topology(pieces.places, None, tables), lengths)
        if not self._agrees(found, weights):
            raise Unsupported("a table differs from the radial network, which may mix the edges")
        self._pieces, self.pieces_used = pieces, len(pieces)
        for each in skipped:
            each.is_skipped = True
        return found, list(skipped)

    @torch.no_grad()
    def _agrees(self, found: list[Lookup], weights: Tensor) -> bool:
        """On a few edges. A scripted module that mixes edges, as a softmax does, shows here."""
        some = slice(None, None, max(1, len(weights) // _COMPARED_EDGES))
        if type(form := form_of(weights)) is Projected:
            expected = form.hidden[some] @ form.matrix
        else:
            expected = own_copy(weights)[some]
        terms = TERMS[expected.dtype]
        powers = found[0].offset[some] ** torch.arange(terms, device=expected.device)
        values = [powers[:, None] @ x.table[x.piece[some]].unflatten(1, (terms, -1)) for x in found]
        errors = torch.cat(values, 2)[:, 0] - torch.cat(self._convolution.by_kernel(expected), 1)
        return bool(
            errors.abs().max() <= tolerance("forces", expected.dtype) * expected.abs().max()
        )
