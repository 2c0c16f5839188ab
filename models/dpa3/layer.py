"""One layer: angles inform edges, edges inform atoms, and each kind of feature is updated."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from forcebench.kernels.fusable import Fusable
from forcebench.kernels.op import run
from forcebench.kernels.program import OWN_ROW, Formula

from ..layers.activations import Activation, ActivationForms
from ..layers.linear import TallLinear
from ..layers.potential import sum_rows
from .links import Exchange, Features, Joined, Links, learnt_step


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


class DirectedSum(Fusable):
    """Each atom's (3, channels) sum of an edge's vector times its row of x, or its neighbour's."""

    def __init__(self, of_neighbours: bool) -> None:
        super().__init__()
        self.of_neighbours = of_neighbours

    def plain(self, x: Tensor, graphs: Graphs, atoms: int) -> Tensor:
        centre, neighbour, _ = graphs.edges
        x = x.index_select(0, neighbour) if self.of_neighbours else x
        return sum_rows(graphs.vectors[:, :, None] * x[:, None], centre, atoms)

    def native(self, x: Tensor, graphs: Graphs, atoms: int) -> Tensor:
        return run(self.program, [x[:, None], graphs.vectors], graphs.edges[:2], [atoms])[0]

    def describe(self, formula: Formula) -> None:
        centre, neighbour = formula.index(), formula.index()
        x = formula.input(1)[neighbour if self.of_neighbours else OWN_ROW]
        formula.add(formula.output(3), centre, x * formula.input(3, channelled=False)[OWN_ROW])


class NodeUpdate(nn.Module):
    """The atoms' new features: from themselves, the shape around them, and what they heard."""

    def __init__(self, widths: Widths, axis: int, activation: str) -> None:
        super().__init__()
        node, edge = widths.node, widths.edge
        self.axis, self.activation = axis, ActivationForms(activation).plain
        self.own, self.own_step = nn.Linear(node, node), learnt_step(node)
        self.along_edges, self.along_neighbours = DirectedSum(False), DirectedSum(True)
        self.shape, self.shape_step = TallLinear(axis * (edge + node), node), learnt_step(node)
        self.message_step = learnt_step(node)

    def forward(self, nodes: Tensor, edges: Tensor, heard: Tensor, graphs: Graphs) -> Tensor:
        atoms = nodes.shape[0]
        sums = self.along_edges(edges, graphs, atoms), self.along_neighbours(nodes, graphs, atoms)
        invariants = torch.cat([((x[:, :, : self.axis] / 3).mT @ x).flatten(1) for x in sums], 1)
        return (
            nodes
            + self.own_step * self.activation(self.own(nodes))
            + self.shape_step * self.activation(self.shape(invariants))
            + self.message_step * heard
        )


class FromAngles(nn.Module):
    """The change of each edge's features by what it heard as an arm of angles."""

    def __init__(self, edge: int, activation: str, smooth: bool) -> None:
        super().__init__()
        self.smooth = smooth
        self.linear, self.step = TallLinear(edge, edge), learnt_step(edge)
        self.activation = Activation(activation)

    def forward(self, heard: Tensor, edges: Tensor, graphs: Graphs) -> Tensor:
        """An edge without angles hears zeros, from the unused arm; unless `smooth`, itself."""
        arm = graphs.arm_of_edge
        if self.smooth:
            return self._change(heard).index_select(0, arm)
        is_arm = arm[:, None] < heard.shape[0] - 1
        return self._change(torch.where(is_arm, heard.index_select(0, arm), edges))

    def _change(self, heard: Tensor) -> Tensor:
        return self.step * self.activation(self.linear(heard))


class Layer(nn.Module):
    """`earlier` layers come before and `later` ones after. What could not reach the energy through
    those is left out.

    All updates start from the layer's input or, if `sequential`, each from the one before.
    """

    def __init__(
        self,
        widths: Widths,
        axis: int,
        activation: str,
        *,
        project: bool,
        sequential: bool,
        smooth: bool,
        earlier: int,
        later: int,
    ) -> None:
        super().__init__()
        self.widths, self.project, self.sequential = widths, project, sequential
        self.has_angles = sequential or later >= 1
        self.nodes = NodeUpdate(widths, axis, activation)
        self.edges = Exchange(
            (widths.edge, widths.node, widths.node),
            widths.node,
            activation,
            updates=self.has_angles,
            sequential=sequential,
        )
        if not self.has_angles:
            return
        self.angles = Exchange(
            (widths.angle, widths.seen_node + widths.seen_edge, widths.seen_edge),
            widths.edge,
            activation,
            updates=sequential or later >= 2,
            sequential=sequential,
            multiples=not earlier,
        )
        self.from_angles = FromAngles(widths.edge, activation, smooth)
        if project:
            self.seen_node = nn.Linear(widths.node, widths.seen_node, bias=False)
            self.seen_edge = nn.Linear(widths.edge, widths.seen_edge, bias=False)

    def forward(
        self, nodes: Tensor, edges: Tensor, angles: Features, graphs: Graphs
    ) -> tuple[Tensor, Tensor, Features]:
        if self.sequential:
            return self._in_turn(nodes, edges, angles, graphs)
        new_edges, heard = self.edges(Joined(edges, nodes, nodes), graphs.edges)
        if self.has_angles:
            arms = self._arms(nodes, edges, graphs)
            angles, by_arms = self.angles(Joined(angles, *arms), graphs.angles)
            new_edges = new_edges + self.from_angles(by_arms, edges, graphs)
        return self.nodes(nodes, edges, heard, graphs), new_edges, angles

    def _in_turn(
        self, nodes: Tensor, edges: Tensor, angles: Features, graphs: Graphs
    ) -> tuple[Tensor, Tensor, Features]:
        edges = self.edges.updated(Joined(edges, nodes, nodes), graphs.edges)
        arms = self._arms(nodes, edges, graphs)
        angles = self.angles.updated(Joined(angles, *arms), graphs.angles)
        by_arms = self.angles.sums(Joined(angles, *arms), graphs.angles)
        edges = edges + self.from_angles(by_arms, edges, graphs)
        heard = self.edges.sums(Joined(edges, nodes, nodes), graphs.edges)
        return self.nodes(nodes, edges, heard, graphs), edges, angles

    def _arms(self, nodes: Tensor, edges: Tensor, graphs: Graphs) -> tuple[Tensor, Tensor]:
        """As receivers and as senders. The receiver brings the angle's atom along."""
        arms = edges.index_select(0, graphs.edge_of_arm)
        if self.project:
            nodes, arms = self.seen_node(nodes), self.seen_edge(arms)
        else:
            nodes, arms = nodes[:, : self.widths.seen_node], arms[:, : self.widths.seen_edge]
        centres = nodes.index_select(0, graphs.edges.receiver[graphs.edge_of_arm])
        return torch.cat([centres, arms], 1), arms
