"""The rows of the environment matrices, for a padded batch."""

from forcebench.core.batch import Topology
from forcebench.core.padding import Padding, extended

from ..layers.padded import blocks_of_one_shape


def padded_rows(topology: Topology, padding: Padding, networks: int) -> Topology:
    """`environment_rows` in the blocks of its bucket. The added rows weigh nothing."""
    network = topology["network"][:, None].expand(topology["centre"].shape).flatten()
    count = padding.bucket.length("rows", network.shape[0])
    blocks = blocks_of_one_shape(extended(network, count), networks)
    rows = {"network": blocks.group}
    for name in ("centre", "neighbour", "kind"):
        rows[name] = extended(topology[name].flatten(), count)[blocks.rows]
    for name in ("shifts", "is_real", "weight", "mirror"):
        values = topology[name].flatten(0, 1)
        spread = values.new_zeros(blocks.rows.numel(), *values.shape[1:])
        spread.index_copy_(0, blocks.slot[: values.shape[0]], values)
        rows[name] = spread.unflatten(0, blocks.rows.shape)
    return rows
