"""A convolution's weights from a table, where the model makes them from edge lengths alone."""

import math

import torch
from torch import Tensor

from forcebench.integrations.e3nn.deferred import form_of, own_copy
from forcebench.integrations.e3nn.forms import Projected
from forcebench.integrations.e3nn.tape import Step, Tape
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

    def instead_of(self, weights: Tensor, tape: Tape) -> tuple[list[Lookup], list[Step]] | None:
        """The rows of a table, and the steps that it skips. None where no table will do."""
        self.pieces_used = 0
        if (step := tape.step_of(weights)) is None or weights.dtype != torch.float32:
            return None
        lengths, skipped = step.lengths.reshape(-1).float(), dict[Step, Tensor]()
        shortest, longest = torch.stack(lengths.detach().aminmax()).tolist()
        if not 0 < shortest <= longest < math.inf:
            return None
        pieces = self._pieces
        if pieces is None or pieces.device != lengths.device or pieces.borders[-1] <= longest:
            pieces = Pieces.within((longest // _END_STEP + 1) * _END_STEP, lengths.device)

        def by_kernel(nodes: Tensor, kinds: Tensor | None) -> list[Tensor]:
            skipped.clear()
            return self._convolution.by_kernel(step.replay(nodes, skipped))

        try:
            with tape.paused():
                pieces, tables, _ = fitted(by_kernel, pieces.reaching(shortest), None)
        except RuntimeError:  # as from a step that names the number of edges
            return None
        found = lookups(as_topology(pieces.places, None, tables), lengths)
        if not self._agrees(found, weights):
            return None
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
        powers = found[0].offset[some] ** torch.arange(TERMS, device=expected.device)
        values = [powers[:, None] @ x.table[x.piece[some]].unflatten(1, (TERMS, -1)) for x in found]
        errors = torch.cat(values, 2)[:, 0] - torch.cat(self._convolution.by_kernel(expected), 1)
        return bool(errors.abs().max() <= FLOAT32_FLOOR * expected.abs().max())
