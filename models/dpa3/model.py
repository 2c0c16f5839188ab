import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from forcebench._torch.dispatch import values_are_hidden
from forcebench.core.batch import Batch, Topology
from forcebench.core.padding import Padding, extended
from forcebench.errors import InputError
from forcebench.kernels import gpu

from ..layers.activations import Activation
from ..layers.linear import TallProduct
from ..layers.pairs import PairVectors, both_directions, lengths, pair_topology
from ..layers.potential import Potential, require_at_least, sum_per_structure
from .ends import ChargeSpinEmbedding, fitting_network, require_charge_and_spin
from .geometry import GUARD, SWITCHES, AngleGeometry
from .layer import Graphs, Layer, Widths
from .links import Features, Links, Multiples
from .selection import ranks, room_for, select_angles


class DPA3(Potential):
    """`neighbours` and `angle_neighbours` only normalise the sums. With `slots`, an atom keeps no
    more edges and arms of angles than that, the shortest, as it does in DeePMD-kit.

    A topology may bring `conditions` and `charge_spin` for each structure, in place of the model's.
    """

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
        *,
        switch: str = "polynomial",
        switch_width: float = 0.7,
        angle_switch_width: float = 0.5,
        neighbours: float = 120.0,
        angle_neighbours: float = 40.0,
        slots: Sequence[int] | None = None,
        activation: str = "silu",
        fitting_activation: str | None = None,
        fitting_time_steps: bool = True,
        embed_distance: bool = False,
        angle_inputs: Sequence[int] | None = None,
        project_inputs: bool = False,
        sequential: bool = False,
        smooth: bool = True,
        conditions: int = 0,
        charge_spin: Sequence[int] | None = None,
        exported_neighbours: int = 40,
    ) -> None:
        super().__init__(elements, cutoff)
        require_at_least(1, channels=channels, edge_channels=edge_channels, layers=layers)
        require_at_least(1, angle_channels=angle_channels, axis=axis, fitting=fitting)
        require_at_least(1, exported_neighbours=exported_neighbours)
        require_at_least(0, conditions=conditions)
        if angle_inputs is None:
            angle_inputs = min(angle_channels, channels), min(angle_channels, edge_channels)
        _require_pair("angle_inputs", angle_inputs)
        _require_pair("slots", (1, 1) if slots is None else slots)
        _require_within("angle_cutoff", angle_cutoff, cutoff=cutoff)
        _require_within("switch_width", switch_width, strictly=True, cutoff=cutoff)
        _require_within(
            "angle_switch_width", angle_switch_width, strictly=True, angle_cutoff=angle_cutoff
        )
        _require_within("axis", axis, channels=channels, edge_channels=edge_channels)
        _require_within("neighbours", neighbours)
        _require_within("angle_neighbours", angle_neighbours)
        if not project_inputs:
            _require_within("angle_inputs[0]", angle_inputs[0], channels=channels)
            _require_within("angle_inputs[1]", angle_inputs[1], edge_channels=edge_channels)
        if switch not in SWITCHES:
            raise InputError(f"unknown switch {switch!r}; choose from {', '.join(SWITCHES)}")
        self.angle_cutoff, self.switch, self.embed_distance = angle_cutoff, switch, embed_distance
        self.smooth_from = cutoff - switch_width, angle_cutoff - angle_switch_width
        self.neighbours, self.angle_neighbours = neighbours, angle_neighbours
        self.slots = None if slots is None else tuple(slots)
        self.exported_neighbours = exported_neighbours
        self.std = nn.Buffer(torch.full((len(elements), 4), 0.3))
        self.references = nn.Buffer(torch.zeros(len(elements)))
        self.conditions = nn.Buffer(torch.zeros(conditions)) if conditions else None

        self.vectors, self.geometry, self.product = PairVectors(), AngleGeometry(), TallProduct()
        self.activation = Activation(activation)
        self.embedding = nn.Parameter(torch.randn(len(elements), channels))
        self.charge_spin = None
        if charge_spin is not None:
            self.charge_spin = ChargeSpinEmbedding(charge_spin, channels, activation)
        self.edge_weight = nn.Parameter(torch.randn(1, edge_channels))
        self.edge_bias = nn.Parameter(0.5 * torch.randn(edge_channels))
        self.angle_weight = None
        if sequential or layers > 1:
            self.angle_weight = nn.Parameter(torch.randn(1, angle_channels))
        widths = Widths(channels, edge_channels, angle_channels, *angle_inputs)
        self.layers = nn.ModuleList(
            Layer(
                widths,
                axis,
                activation,
                project=project_inputs,
                sequential=sequential,
                smooth=smooth,
                earlier=index,
                later=layers - 1 - index,
            )
            for index in range(layers)
        )
        self.fitting = fitting_network(
            [channels + conditions, *fitting], fitting_activation or activation, fitting_time_steps
        )

    def topology(self, batch: Batch) -> Topology:
        """Of `arm_room` and `angle_room`, only the lengths count."""
        species, edges = self.species(batch), _edge_topology(pair_topology(batch))
        reach = self.angle_cutoff + (batch.cutoff or self.cutoff) - self.cutoff
        arms, angles = room_for(*_lengths_and_centres(batch), reach, self._arm_slots)
        room = {"arm_room": batch.pbc.new_zeros(arms), "angle_room": batch.pbc.new_zeros(angles)}
        topology = {"species": species, **edges, **room}
        if states := self._stated_charge_spin(batch):
            topology["charge_spin"] = batch.positions.new_tensor(states)
        return topology

    def _stated_charge_spin(self, batch: Batch) -> list[tuple[float, float]]:
        """None where the model's default serves every structure."""
        if self.charge_spin is None or not any(batch.info):
            return []
        states = batch.charge_spin(default := self.charge_spin.default)
        for pair in states:
            require_charge_and_spin(pair)
        return states if set(states) != {tuple(default)} else []

    def portable_pairs(self, batch: Batch) -> Topology:
        if self._stated_charge_spin(batch):
            raise InputError(
                "an exported graph has the model's own charge_spin, and atoms.info states another"
            )
        distances, centre = _lengths_and_centres(batch)
        counts = centre[distances < self.angle_cutoff].bincount()
        angles = int(counts.clamp(max=self._arm_slots or len(centre)).square().sum())
        if (needed := math.ceil(math.sqrt(angles / len(batch.numbers)))) > self.exported_neighbours:
            raise InputError(
                f"the atoms form more angles than an exported graph has room for: export a model "
                f"whose exported_neighbours is {needed} or more, not {self.exported_neighbours}"
            )
        return super().portable_pairs(batch)

    def padded_topology(self, topology: Topology, padding: Padding) -> Topology:
        """The added edges are like the last one, which is not real."""
        edges = ["centre", "neighbour", "shifts", "is_real"]
        sizes = dict.fromkeys(edges, padding.bucket.edges + 2)
        sizes |= dict.fromkeys({"charge_spin", "conditions"} & set(topology), padding.structures)
        for room in ("arm_room", "angle_room"):
            sizes[room] = padding.bucket.length(room, topology[room].shape[0])
        padded = {name: extended(topology[name], length) for name, length in sizes.items()}
        return padded | padding.of_atoms(topology, "species")

    def portable_topology(self, batch: Batch, pairs: Topology) -> Topology:
        each = min(self.exported_neighbours, self._arm_slots or self.exported_neighbours)
        arms = batch.numbers.shape[0] * each
        room = {
            "arm_room": batch.pbc.new_zeros(arms + 1),
            "angle_room": batch.pbc.new_zeros(arms * each),
        }
        return {"species": self.portable_species(batch), **_edge_topology(pairs), **room}

    def forward(self, batch: Batch) -> Tensor:
        topology = batch.topology(self)
        references = self.references[topology["species"]]
        return sum_per_structure(self.learnt_energies(batch, topology) + references, batch)

    def learnt_energies(self, batch: Batch, topology: Topology) -> Tensor:
        """Of each atom, without its element's reference."""
        graphs, radial, cosines = self._graphs(batch, topology)
        nodes = self.embedding.index_select(0, topology["species"])
        if self.charge_spin is not None:
            nodes = nodes + self.charge_spin(topology.get("charge_spin"), batch.structure)
        nodes = self.activation.plain(nodes)
        edges = self.product(radial, self.edge_weight, self.edge_bias)
        edges = edges if self.embed_distance else self.activation(edges)
        angles: Features = cosines  # a model of one layer never looks at them
        if self.angle_weight is not None:
            angles = Multiples(cosines, self.angle_weight)
        for layer in self.layers:
            nodes, edges, angles = layer(nodes, edges, angles, graphs)
        if "conditions" in topology:
            nodes = torch.cat([nodes, topology["conditions"].index_select(0, batch.structure)], 1)
        elif self.conditions is not None:
            nodes = torch.cat([nodes, self.conditions.expand(nodes.shape[0], -1)], 1)
        return self.fitting(nodes).squeeze(1)

    def _graphs(self, batch: Batch, topology: Topology) -> tuple[Graphs, Tensor, Tensor]:
        """With the one number that each edge, and each angle, is embedded from."""
        centre, neighbour, atoms = topology["centre"], topology["neighbour"], batch.numbers.shape[0]
        vectors = self.vectors(batch, centre, neighbour, topology["shifts"])
        distances = torch.where(topology["is_real"], vectors.square().sum(1), 4 * self.cutoff**2)
        distances = distances.sqrt()[:, None]
        rank = ranks(distances.detach()[:, 0], centre, atoms)
        switch, is_arm = SWITCHES[self.switch], distances[:, 0] < self.angle_cutoff
        weights = switch(distances, self.smooth_from[0], self.cutoff)
        if self.slots:
            weights = weights * (rank < self.slots[0])[:, None]
            is_arm = is_arm & (rank < min(self.slots))
        room = topology["arm_room"].shape[0], topology["angle_room"].shape[0]
        angles = select_angles(is_arm, rank, centre, atoms, None if _can_count(rank) else room)

        std = self.std.index_select(0, topology["species"][centre])
        radial = distances if self.embed_distance else weights / distances / std[:, :1]
        directed = vectors * (weights / distances).square() / (std[:, 1:] * self.neighbours**0.5)
        arm_weights = switch(distances, self.smooth_from[1], self.angle_cutoff)
        arms = torch.cat(
            [vectors / (distances + GUARD), arm_weights / self.angle_neighbours**0.25], 1
        )
        cosines, angle_weights = self.geometry(
            arms.index_select(0, angles.edge), angles.receiver, angles.sender
        )
        # A graph cannot raise, so one that ran out of room gives NaN.
        weights = weights * torch.where(angles.fit, 1.0, math.nan) / self.neighbours
        edge_links = Links(centre, neighbour, weights)
        angle_links = Links(angles.receiver, angles.sender, angle_weights)
        return Graphs(edge_links, directed, angle_links, angles.edge, angles.arm), radial, cosines

    @property
    def _arm_slots(self) -> int | None:
        return self.slots[1] if self.slots else None


def _edge_topology(pairs: Topology) -> Topology:
    """Both directions of each pair, and of one more that is not real."""
    first, second = (nn.functional.pad(pairs[end], (0, 1)) for end in ("first", "second"))
    shifts = nn.functional.pad(pairs["shifts"], (0, 0, 0, 1))
    centre, neighbour = both_directions(first, second)
    is_real = torch.arange(first.shape[0], device=first.device) < first.shape[0] - 1
    return {
        "centre": centre,
        "neighbour": neighbour,
        "shifts": torch.cat([shifts, -shifts]),
        "is_real": torch.cat([is_real, is_real]),
    }


def _lengths_and_centres(batch: Batch) -> tuple[Tensor, Tensor]:
    return lengths(batch.vectors().detach()), batch.edges[0]


def _can_count(x: Tensor) -> bool:
    """Not in a trace, and not on a GPU, which would have to wait."""
    compiled = torch.compiler.is_compiling() or values_are_hidden()
    scripted = torch.jit.is_tracing()  # type: ignore[attr-defined]
    return x.is_cpu and not (compiled or scripted or gpu.serves(x))


def _require_pair(name: str, pair: Sequence[int]) -> None:
    if len(pair) != 2 or min(pair) < 1:
        raise InputError(f"{name} must be two counts of at least 1, not {list(pair)}")


def _require_within(name: str, value: float, strictly: bool = False, **limits: float) -> None:
    if not 0 < value < math.inf:
        raise InputError(f"{name} must be a positive number, not {value}")
    for other, limit in limits.items():
        if value > limit or (strictly and value == limit):
            bound = "below" if strictly else "at most"
            raise InputError(f"{name} = {value} must be {bound} {other} = {limit}")
