"""One layer: angles inform edges, edges inform atoms, and each kind of feature is updated."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..layers.linear import TallLinear
from .activation import Activation
from .links import DirectedSum, Joined, JoinedLinear, Links, LinkUpdate, MessageSum

_FIRST_STEP = 0.1


class Graphs(NamedTuple):
    """What every layer shares. Weights and vectors hold their normalisation."""

    edges: Links
    vectors: Tensor  # (edges, 3)
    angles: Links
    edge_of_arm: Tensor
    arm_of_edge: Tensor


class Widths(NamedTuple):
    node: int
    edge: int
    angle: int
    seen_node: int  # what an angle gets of its atom
    seen_edge: int  # and of each arm


def _step(width: int) -> nn.Parameter:
    return nn.Parameter(torch.full((width,), _FIRST_STEP))


class NodeUpdate(nn.Module):
    """The change of the atoms' features: from themselves, the shape around them, and messages."""

    def __init__(self, widths: Widths, axis: int, activation: str) -> None:
        super().__init__()
        node, edge = widths.node, widths.edge
        self.axis, self.activation = axis, Activation(activation)
        self.own, self.own_step = nn.Linear(node, node), _step(node)
        self.directed = DirectedSum()
        self.shape, self.shape_step = nn.Linear(axis * (edge + node), node), _step(node)
        self.message, self.message_step = JoinedLinear((edge, node, node), node), _step(node)
        self.sum = MessageSum(activation)

    def forward(self, nodes: Tensor, edges: Tensor, graphs: Graphs) -> Tensor:
        centre, neighbour, _ = graphs.edges
        every_edge = torch.arange(centre.shape[0], device=centre.device)
        invariants = []
        for x, source in ((edges, every_edge), (nodes, neighbour)):
            sums = self.directed(x, source, graphs.vectors, centre, nodes.shape[0])
            invariants.append((sums[:, :, : self.axis].mT @ sums).flatten(1))
        messages = self.sum(self.message(Joined(edges, nodes, nodes)), graphs.edges)
        return (
            self.own_step * self.activation(self.own(nodes))
            + self.shape_step * self.activation(self.shape(torch.cat(invariants, 1) / 3))
            + self.message_step * messages
        )


class Update(nn.Module):
    """The new features of the edges or of the angles, from their own and their ends'."""

    def __init__(self, widths: tuple[int, int, int], activation: str) -> None:
        super().__init__()
        self.linear, self.step = JoinedLinear(widths, widths[0]), _step(widths[0])
        self.finish = LinkUpdate(activation)

    def forward(self, x: Joined, links: Links) -> Tensor:
        return self.finish(self.linear(x), links, x.own, self.step)


class FromAngles(nn.Module):
    """The change of each edge's features by the angles that it is an arm of."""

    def __init__(self, widths: tuple[int, int, int], edge: int, activation: str) -> None:
        super().__init__()
        self.message, self.sum = JoinedLinear(widths, edge), MessageSum(activation)
        self.linear, self.step = TallLinear(edge, edge), _step(edge)
        self.activation = Activation(activation)

    def forward(self, x: Joined, graphs: Graphs) -> Tensor:
        """An edge without angles still changes, by the bias. The unused arm works that out once."""
        sums = self.sum(self.message(x), graphs.angles)
        changes = self.step * self.activation(self.linear(sums))
        return changes.index_select(0, graphs.arm_of_edge)


class Layer(nn.Module):
    """`later` layers follow. What could not reach the energy through them is left out.

    All updates start from the layer's input or, if `sequential`, each from the one before.
    """

    def __init__(
        self,
        widths: Widths,
        axis: int,
        activation: str,
        project: bool,
        sequential: bool,
        later: int,
    ) -> None:
        super().__init__()
        self.widths, self.sequential = widths, sequential
        self.nodes = NodeUpdate(widths, axis, activation)
        self.edges = self.from_angles = self.angles = self.seen_node = self.seen_edge = None
        of_angle = widths.angle, widths.seen_node + widths.seen_edge, widths.seen_edge
        if sequential or later >= 1:
            self.edges = Update((widths.edge, widths.node, widths.node), activation)
            self.from_angles = FromAngles(of_angle, widths.edge, activation)
            if project:
                self.seen_node = nn.Linear(widths.node, widths.seen_node, bias=False)
                self.seen_edge = nn.Linear(widths.edge, widths.seen_edge, bias=False)
        if sequential or later >= 2:
            self.angles = Update(of_angle, activation)

    def forward(
        self, nodes: Tensor, edges: Tensor, angles: Tensor, graphs: Graphs
    ) -> tuple[Tensor, Tensor, Tensor]:
        new_edges, new_angles = edges, angles
        if self.edges is not None and self.from_angles is not None:
            new_edges = self.edges(Joined(edges, nodes, nodes), graphs.edges)
            arms = self._arms(nodes, new_edges if self.sequential else edges, graphs)
            if self.angles is not None:
                new_angles = self.angles(Joined(angles, *arms), graphs.angles)
            heard = Joined(new_angles if self.sequential else angles, *arms)
            new_edges = new_edges + self.from_angles(heard, graphs)
        change = self.nodes(nodes, new_edges if self.sequential else edges, graphs)
        return nodes + change, new_edges, new_angles

    def _arms(self, nodes: Tensor, edges: Tensor, graphs: Graphs) -> tuple[Tensor, Tensor]:
        """As receivers and as senders. The receiver brings the angle's atom along."""
        arms = edges.index_select(0, graphs.edge_of_arm)
        if self.seen_node is None or self.seen_edge is None:
            nodes, arms = nodes[:, : self.widths.seen_node], arms[:, : self.widths.seen_edge]
        else:
            nodes, arms = self.seen_node(nodes), self.seen_edge(arms)
        centres = nodes.index_select(0, graphs.edges.receiver[graphs.edge_of_arm])
        return torch.cat([centres, arms], 1), arms
