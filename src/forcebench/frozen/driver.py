"""Runs a model's layers forwards and backwards, one block of atoms at a time.

Only each layer's input and its adjoint exist for the whole system. The rest is computed again on
the way back, inside the block. Between two layers, ranks exchange the rows of their ghosts.
"""

from typing import Any, NamedTuple, Protocol, cast

import torch
from torch import Tensor

from forcebench.core.declared import cutoff_of, declared_elements, first_tensor
from forcebench.core.pairs import stable_order
from forcebench.errors import InputError
from forcebench.frozen.layers import Block, Layers, Rows, blocks_of


class Exchange(Protocol):
    """Works in place, on contiguous rows of the owned atoms and then the ghosts."""

    def fill(self, rows: Tensor) -> None:
        """Gives each ghost its owner's row."""

    def collect(self, rows: Tensor) -> None:
        """Adds each ghost's row to its owner's."""


class _Run(NamedTuple):
    inputs: tuple[Tensor, Tensor, Tensor]
    outputs: Rows


class Frozen:
    """From `freeze`. The total energy is the sum over the atoms, plus `offset`."""

    def __init__(self, model: Any) -> None:
        self.cutoff, self.elements = cutoff_of(model), declared_elements(model)
        self.dtype = first_tensor(model).dtype
        self._model: Layers = model.layers_for_simulation()
        self.offset = self._model.offset

    def species(self, numbers: Any) -> Tensor:
        """Each atomic number's place in `elements`."""
        present, places = torch.as_tensor(numbers, device="cpu").unique(return_inverse=True)
        if unknown := [number for number in present.tolist() if number not in self.elements]:
            raise InputError(
                f"the structure has atomic numbers {unknown}, "
                f"but the model knows only {self.elements}"
            )
        return places.new_tensor([self.elements.index(x) for x in present.tolist()])[places]

    def __call__(
        self,
        species: Tensor,
        owned: int,
        receivers: Tensor,
        senders: Tensor,
        vectors: Tensor,
        exchange: Exchange | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The owned atoms' energies in float64, and the total's gradient in each of the `vectors`.

        `species` lists the `owned` atoms and then any ghosts. An edge's vector runs from its
        receiver, which is owned, to its sender. Edges beyond the cutoff are left out.
        """
        self._check(species, owned, receivers, senders, vectors, exchange)
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            vectors, used = vectors.to(self.dtype), None
            is_beyond = torch.linalg.vector_norm(vectors, dim=1) > self.cutoff  # NaN is not
            is_sorted = not (receivers[1:] < receivers[:-1]).any()
            if is_beyond.any() or not is_sorted:
                used = (~is_beyond).nonzero()[:, 0]
                used = used if is_sorted else used[stable_order(receivers[used])]
                receivers, senders, vectors = (
                    x.index_select(0, used) for x in (receivers, senders, vectors)
                )
            blocks = list(blocks_of(species, owned, receivers, senders))
            energies, gradients = self._both_ways(species, owned, blocks, vectors, exchange)
            if used is None:
                return energies, gradients
            return energies, gradients.new_zeros(len(is_beyond), 3).index_put_((used,), gradients)

    def _check(
        self,
        species: Tensor,
        owned: int,
        receivers: Tensor,
        senders: Tensor,
        vectors: Tensor,
        exchange: Exchange | None,
    ) -> None:
        """Native code trusts these."""
        if not 0 <= owned <= len(species):
            raise InputError(f"owned must be between 0 and {len(species)} atoms, not {owned}")
        if owned < len(species) and exchange is None and len(self._model.layers) > 1:
            raise InputError("with ghost atoms, a model of several layers needs an exchange")
        if vectors.shape != (len(receivers), 3) or senders.shape != receivers.shape:
            shapes = [tuple(x.shape) for x in (receivers, senders, vectors)]
            raise InputError(f"each edge needs a receiver, a sender and a vector, not {shapes}")
        for name, index, limit in (
            ("species", species, len(self.elements)),
            ("receivers", receivers, owned),
            ("senders", senders, len(species)),
        ):
            if index.dtype != torch.int64 or index.ndim != 1:
                raise InputError(f"{name} must be int64 with one axis, not {index.dtype}")
            if len(index) and not (index.numpy().min() >= 0 and index.numpy().max() < limit):
                raise InputError(f"{name} must be at least 0 and below {limit}")

    def _both_ways(
        self,
        species: Tensor,
        owned: int,
        blocks: list[Block],
        vectors: Tensor,
        exchange: Exchange | None,
    ) -> tuple[Tensor, Tensor]:
        model = self._model
        inputs = [(model.sent, model.kept)]

        def run(depth: int, block: Block, recorded: bool) -> _Run:
            sent, kept = inputs[depth]
            sent = sent.index_select(0, block.sources if depth else block.source_species)
            kept = kept.index_select(0, block.atoms if depth else block.species)
            own = (
                sent.requires_grad_(depth > 0),
                kept.requires_grad_(depth > 0),
                vectors.index_select(0, block.edges).requires_grad_(),
            )
            with torch.set_grad_enabled(recorded):
                return _Run(own, model.layers[depth](*own, block))

        # The last layer needs no way forwards, and each layer's last block keeps its graph.
        graphs: dict[tuple[int, Block], _Run] = {}
        for depth, layer in enumerate(model.layers[:-1]):
            sent = vectors.new_empty(len(species), layer.sends)
            kept = vectors.new_empty(owned, layer.keeps)
            for block in blocks:
                graph = run(depth, block, recorded=block is blocks[-1])
                for rows, made in zip((sent, kept), graph.outputs, strict=False):
                    rows.index_copy_(0, block.atoms, cast(Tensor, made))
                if block is blocks[-1]:
                    graphs[depth, block] = graph
            if exchange is not None:
                exchange.fill(sent)
            inputs.append((sent, kept))

        energies = model.references.double()[species[:owned]]
        gradients, later = torch.zeros_like(vectors), list[Tensor]()
        for depth in reversed(range(len(model.layers))):
            adjoints = [torch.zeros_like(x) for x in inputs[depth]]
            for block in reversed(blocks):
                is_kept = (depth, block) in graphs
                graph = graphs.pop((depth, block)) if is_kept else run(depth, block, recorded=True)
                if graph.outputs.energies is not None:
                    energies[block.atoms] += graph.outputs.energies
                found = _pulled_back(graph, [x.index_select(0, block.atoms) for x in later])
                places = block.sources, block.atoms, block.edges
                for total, place, x in zip((*adjoints, gradients), places, found, strict=True):
                    if x is not None:
                        _add_rows(total, place, x)
            if exchange is not None and depth:
                exchange.collect(adjoints[0])
            later = adjoints
            del inputs[depth]
        return energies, gradients


def _pulled_back(run: _Run, adjoints: list[Tensor]) -> list[Tensor | None]:
    """The gradient of the total energy in each input of one layer and block."""
    pairs = list(zip(run.outputs, adjoints, strict=False))
    if (energies := run.outputs.energies) is not None:
        pairs.append((energies, torch.ones_like(energies)))
    if followed := [(x, seed) for x, seed in pairs if x is not None and x.requires_grad]:
        outputs, seeds = zip(*followed, strict=True)
        torch.autograd.backward(outputs, seeds)
    return [x.grad for x in run.inputs]


def _add_rows(total: Tensor, places: Tensor, rows: Tensor) -> None:
    """No place is named twice. `index_add_` would take a call for each row."""
    total.index_copy_(0, places, total.index_select(0, places).add_(rows))
