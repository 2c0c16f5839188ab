"""A convolution's weights from a table, where the model makes them from edge lengths alone."""

import math

import torch
from torch import Tensor

from forcebench.integrations.e3nn.deferred import defer, form_of
from forcebench.integrations.e3nn.forms import Form, Projected, Tabulated
from forcebench.integrations.e3nn.tape import Tape
from forcebench.kernels.lookup import TERMS, Lookup, as_topology, lookups
from forcebench.models.equivariant.convolution import Convolution
from forcebench.tables.fitting import fitted
from forcebench.tables.pieces import Pieces
from forcebench.verify.tolerances import FLOAT32_FLOOR

_END_STEP = 0.25  # Å; the cutoff is not known, so the table ends at the next such step
_COMPARED_EDGES = 32


class RadialTable:
    def __init__(self, convolution: Convolution) -> None:
        self._convolution = convolution
        self._pieces: Pieces | None = None
        self.pieces_used = 0

    def instead_of(self, weights: Tensor, tape: Tape) -> Tensor:
        """The `weights` themselves where a table cannot stand for them."""
        self.pieces_used = 0
        if (lengths := tape.lengths_of(weights)) is None or weights.dtype != torch.float32:
            return weights
        if weights.shape[1:] != (self._convolution.weight_numel,):
            return weights
        lengths, exact = lengths.reshape(-1).float(), form_of(weights)
        shortest, longest = torch.stack(lengths.detach().aminmax()).tolist()
        if not 0 < shortest <= longest < math.inf:
            return weights
        pieces = self._pieces
        if pieces is None or pieces.device != lengths.device or pieces.borders[-1] <= longest:
            pieces = Pieces.within((longest // _END_STEP + 1) * _END_STEP, lengths.device)

        def by_kernel(nodes: Tensor, kinds: Tensor | None) -> list[Tensor]:
            return self._convolution.by_kernel(tape.replay(weights, nodes))

        try:
            with tape.paused():
                pieces, tables, _ = fitted(by_kernel, pieces.reaching(shortest), None)
        except RuntimeError:  # as from a step that names the number of edges
            return weights
        found = lookups(as_topology(pieces.places, None, tables), lengths)
        if not self._agrees(found, exact):
            return weights
        self._pieces, self.pieces_used = pieces, len(pieces)
        return defer(Tabulated(found, exact), len(weights), weights.shape[1], weights)

    @torch.no_grad()
    def _agrees(self, found: list[Lookup], exact: Form) -> bool:
        """On a few edges. A step that mixes edges, as a softmax over them does, shows here."""
        some = slice(None, None, max(1, len(found[0].piece) // _COMPARED_EDGES))
        if type(exact) is Projected:
            expected = exact.hidden[some] @ exact.matrix
        else:
            expected = (exact if isinstance(exact, Tensor) else exact.value())[some]
        powers = found[0].offset[some] ** torch.arange(TERMS, device=expected.device)
        values = [powers[:, None] @ x.table[x.piece[some]].unflatten(1, (TERMS, -1)) for x in found]
        errors = torch.cat(values, 2)[:, 0] - torch.cat(self._convolution.by_kernel(expected), 1)
        return bool(errors.abs().max() <= FLOAT32_FLOOR * expected.abs().max())
