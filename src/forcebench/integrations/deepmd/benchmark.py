"""deepmd-kit's DeepPot-SE and DPA-3 on its PyTorch backend, handed forcebench's neighbour list."""

# mypy: disable-error-code="import-not-found"

from collections.abc import Callable, Sequence
from typing import Any

import torch
from ase.data import chemical_symbols
from deepmd.pt.model.model import get_model
from torch import Tensor, nn

from forcebench._torch.dispatch import values_are_hidden
from forcebench._torch.modules import unregister_aliases
from forcebench.core.batch import Batch, Topology
from forcebench.core.derivatives import Outputs
from forcebench.errors import Unsupported
from forcebench.integrations.common.benchmark import randomise_constant_weights
from forcebench.integrations.deepmd.padded_lists import (
    EMPTY,
    extended_positions,
    ghosts,
    most_neighbours,
    nearest_first,
    padded_rows,
    sections_by_element,
)
from forcebench.models.layers.potential import sum_per_structure

_FULL = 100  # slots


class DeePMDPotential(nn.Module):
    def __init__(
        self,
        elements: Sequence[int],
        cutoff: float,
        descriptor: dict[str, Any],
        fitting: dict[str, Any],
    ) -> None:
        super().__init__()
        self.cutoff, self.elements = cutoff, list(elements)
        precision = {"precision": str(torch.get_default_dtype()).removeprefix("torch.")}
        self.settings: dict[str, Any] = {
            "type_map": [chemical_symbols[number] for number in elements],
            "descriptor": descriptor | precision,
            "fitting_net": fitting | precision,
        }
        self.network = get_model(self.settings).cpu()
        unregister_aliases(self.network)

    def neighbours(self, topology: Topology, extended: Tensor) -> Tensor:
        """The padded list, with the network made ready for it."""
        raise NotImplementedError

    def for_recipe(self, topology: Topology, extended: Tensor) -> tuple[Any, Tensor]:
        """A network of fixed shape with the same trainable parameters, and its padded list."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        topology = batch.topology(self)
        extended = extended_positions(batch, topology)
        atomic = self.network.atomic_model.forward_common_atomic(
            extended[None],
            topology["types"][None],
            self.neighbours(topology, extended)[None],
            mapping=topology["origin"][None],
        )
        return sum_per_structure(atomic["energy"][0, :, 0], batch).to(batch.positions.dtype)

    def makers_compile(self, stress: bool) -> Callable[[Batch], Outputs]:
        from forcebench.integrations.deepmd.recipe import Recipe

        return Recipe(self, stress)


class UpstreamDeepPot(DeePMDPotential):
    """`se_e2_a`, with exactly as many neighbour slots (`sel`) as each batch needs.

    Upstream's cost is proportional to `sel`, and it drops neighbours that do not fit. With a zero
    mean, `sel` changes the descriptor only by a constant factor, which is divided out here.
    """

    def __init__(
        self,
        elements: Sequence[int],
        cutoff: float = 6.0,
        smooth_from: float = 0.5,
        embedding: Sequence[int] = (25, 50, 100),
        axis: int = 16,
        fitting: Sequence[int] = (240, 240, 240),
    ) -> None:
        descriptor = {
            "type": "se_e2_a",
            "rcut": cutoff,
            "rcut_smth": smooth_from,
            "sel": [1] * len(elements),
            "neuron": list(embedding),
            "axis_neuron": axis,
            "type_one_side": True,
            "resnet_dt": False,
        }
        super().__init__(elements, cutoff, descriptor, {"neuron": list(fitting), "resnet_dt": True})
        self.network.get_descriptor().register_forward_hook(normalised_as_if_full)
        block = self.network.get_descriptor().sea
        block.mean = block.mean[:, :1].clone()
        block.stddev = torch.full_like(block.mean, 0.1)  # about what water's statistics give
        _drop_placeholders(block)
        self._fixed: tuple[list[int], Any] | None = None

    def topology(self, batch: Batch) -> Topology:
        return sections_by_element(batch, self.elements)

    def package_model(self) -> tuple[nn.Module, dict[str, Any]]:
        """An ordinary model with these weights, whose `sel` adds up to the constant factor."""
        sel = [_FULL - len(self.elements) + 1, *[1] * (len(self.elements) - 1)]
        sized = self._with_slots(sel)
        own = self.network.get_descriptor().sea.filter_layers
        sized.get_descriptor().sea.filter_layers = own
        sized.atomic_model.fitting_net = self.network.get_fitting_net()
        return sized.to(next(own.parameters()).device), _by_element(self.elements)

    def _with_slots(self, sel: list[int]) -> Any:
        settings = self.settings | {"descriptor": self.settings["descriptor"] | {"sel": sel}}
        sized = get_model(settings).cpu()
        sized.get_descriptor().sea.stddev[:] = self.network.get_descriptor().sea.stddev
        return sized

    def neighbours(self, topology: Topology, extended: Tensor) -> Tensor:
        sections = _sections(self, topology, extended)
        block = self.network.get_descriptor().sea
        block.sec = [sum(rows.shape[1] for rows in sections[:n]) for n in range(len(sections) + 1)]
        block.nnei = block.sec[-1]
        return torch.cat(sections, dim=1)

    def for_recipe(self, topology: Topology, extended: Tensor) -> tuple[Any, Tensor]:
        from forcebench.integrations.deepmd.recipe import exportable_view

        sections = _sections(self, topology, extended)
        needed = [rows.shape[1] for rows in sections]
        if self._fixed is None or any(map(int.__gt__, needed, self._fixed[0])):
            # The recipe compiles `sel` in. This is the margin of upstream's `"sel": "auto"`.
            sel = [-(-int(1.1 * count) // 4) * 4 for count in needed]
            view = exportable_view(self._with_slots(sel), self.network)
            view.atomic_model.descriptor.register_forward_hook(normalised_as_if_full)
            self._fixed = sel, view
        sel, view = self._fixed
        padded = [
            nn.functional.pad(rows, (0, slots - rows.shape[1]), value=EMPTY)
            for rows, slots in zip(sections, sel, strict=True)
        ]
        return view, torch.cat(padded, dim=1)


def normalised_as_if_full(module: nn.Module, inputs: Any, outputs: Any) -> Any:
    """Upstream divides by `sel` squared; divide by 100 squared instead, whatever `sel` is."""
    descriptor, *others, switch = outputs
    slots = switch.shape[2]
    return descriptor * slots * slots / _FULL**2, *others, switch


def _sections(model: DeePMDPotential, topology: Topology, extended: Tensor) -> list[Tensor]:
    """The padded list of each element."""
    sections = [topology[f"neighbours_{index}"] for index in range(len(model.elements))]
    # The compressed kernel stops at the first neighbour that weighs nothing.
    if model.network.get_descriptor().sea.compress:
        return [nearest_first(rows, extended) for rows in sections]
    return sections


def _by_element(elements: list[int]) -> dict[str, Any]:
    return {"numbers": elements, "elements": sorted(elements)}


class SavedDeepPot(DeePMDPotential):
    """`se_e2_a` with a checkpoint's own `sel`, which its statistics depend on."""

    def __init__(
        self, elements: Sequence[int], model: dict[str, Any], state: dict[str, Tensor]
    ) -> None:
        descriptor = model["descriptor"]
        super().__init__(elements, descriptor["rcut"], descriptor, model["fitting_net"])
        # The state also holds each tensor under its aliases, which our network has given up.
        self.network.load_state_dict({name: state[name] for name in self.network.state_dict()})
        _drop_placeholders(self.network.get_descriptor().sea)
        self._state, self._views = state, list[Any]()

    def topology(self, batch: Batch) -> Topology:
        return sections_by_element(batch, self.elements, self.network.get_sel())

    def neighbours(self, topology: Topology, extended: Tensor) -> Tensor:
        return torch.cat(_sections(self, topology, extended), dim=1)

    def for_recipe(self, topology: Topology, extended: Tensor) -> tuple[Any, Tensor]:
        from forcebench.integrations.deepmd.recipe import exportable_view

        if not self._views:
            template = get_model(self.settings).cpu()
            template.load_state_dict(self._state)  # for its statistics
            self._views.append(exportable_view(template, self.network))
        return self._views[0], self.neighbours(topology, extended)

    def package_model(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.network, _by_element(self.elements)


def _drop_placeholders(block: Any) -> None:
    """The empty parameters for compression, which no gradient ever reaches."""
    count = len(block.compress_data)
    del block.compress_info, block.compress_data
    block.compress_info, block.compress_data = [None] * count, [None] * count


class UpstreamDPA3(DeePMDPotential):
    """DPA-3, at the size of upstream's water example. The slots enter its normalisation."""

    def __init__(
        self,
        elements: Sequence[int],
        cutoff: float = 6.0,
        angle_cutoff: float = 4.0,
        channels: int = 128,
        edge_channels: int = 64,
        angle_channels: int = 32,
        layers: int = 6,
        axis: int = 4,
        fitting: Sequence[int] = (240, 240, 240),
        edge_slots: int = 120,
        angle_slots: int = 40,
    ) -> None:
        repflow = {
            "n_dim": channels,
            "e_dim": edge_channels,
            "a_dim": angle_channels,
            "nlayers": layers,
            "axis_neuron": axis,
            "e_rcut": cutoff,
            "e_rcut_smth": cutoff - 0.7,
            "e_sel": edge_slots,
            "a_rcut": angle_cutoff,
            "a_rcut_smth": angle_cutoff - 0.5,
            "a_sel": angle_slots,
            "a_compress_rate": 1,
            "a_compress_e_rate": 2,
            "a_compress_use_split": True,
            # With these two, the padded and the unpadded code compute the same function.
            "smooth_edge_update": True,
            "sel_reduce_factor": 1.0,
        }
        descriptor = {"type": "dpa3", "repflow": repflow, "activation_function": "silu"}
        head = {"neuron": list(fitting), "resnet_dt": True, "activation_function": "silu"}
        super().__init__(elements, cutoff, descriptor, head)
        self.angle_cutoff, self.edge_slots, self.angle_slots = angle_cutoff, edge_slots, angle_slots
        randomise_constant_weights(self.network)
        self._exportable: list[Any] = []  # in a list, to keep it out of this module's state

    def topology(self, batch: Batch) -> Topology:
        topology, senders = ghosts(batch, self.elements)
        receivers, distances = batch.edges[0], batch.vectors().detach().norm(dim=1)
        skin = (batch.cutoff or self.cutoff) - self.cutoff
        for key, needed in (
            ("edge_slots", most_neighbours(receivers)),
            ("angle_slots", most_neighbours(receivers[distances < self.angle_cutoff + skin])),
        ):
            if needed > getattr(self, key):
                raise Unsupported(f"DPA-3 would drop neighbours: set model.{key}={needed} or more")
        rows = padded_rows(receivers, senders, len(batch.numbers), self.edge_slots)
        # The `compile` strategy keeps a last axis fixed only in floating-point topology.
        return topology | {"neighbours": rows.to(batch.positions.dtype)}

    def package_model(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.network, _by_element(self.elements)

    def neighbours(self, topology: Topology, extended: Tensor) -> Tensor:
        # The unpadded code (`use_dynamic_sel`) is faster, but its shapes depend on the distances.
        block = self.network.get_descriptor().repflows
        for module in (block, *block.layers):
            module.use_dynamic_sel = not values_are_hidden()
        return nearest_first(topology["neighbours"].long(), extended)

    def for_recipe(self, topology: Topology, extended: Tensor) -> tuple[Any, Tensor]:
        from forcebench.integrations.deepmd.recipe import exportable_view

        if not self._exportable:
            self._exportable.append(exportable_view(get_model(self.settings).cpu(), self.network))
        return self._exportable[0], nearest_first(topology["neighbours"].long(), extended)
