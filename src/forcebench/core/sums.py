"""Sums over a structure's atoms that keep their digits on a device without float64."""

from torch import Tensor

from forcebench.core.batch import TENSOR_FIELDS, Batch

# Each shrinks the rest to about 2 × atoms × eps of itself; three serve 200,000 atoms in float32.
_EXACT_PARTS = 3


class BatchWithoutFloat64(Batch):
    """What a static graph gives its model: a sign to sum with `sum_in_parts`."""

    @classmethod
    def like(cls, batch: Batch) -> "BatchWithoutFloat64":
        marked = cls.of((getattr(batch, name) for name in TENSOR_FIELDS), batch.cutoff)
        marked._topologies.update(batch._topologies)
        return marked


def sum_in_parts(values: Tensor, batch: Batch) -> Tensor:
    """Each structure's sum, about as if it were rounded once, in whatever order a runtime adds.

    Adding a number above any partial sum and taking it away again rounds the terms to a grid on
    which they add without error. What that cuts off is exact too, and is summed in its turn.
    """

    def summed(terms: Tensor) -> Tensor:
        if batch.cell.shape[0] == 1:  # Inductor fails on a threaded index_add into one row
            return terms.sum(0, keepdim=True)
        return terms.new_zeros(batch.cell.shape[0]).index_add(0, batch.structure, terms)

    parts = []
    for _ in range(_EXACT_PARTS):
        large = 4 * summed(values.detach().abs()).index_select(0, batch.structure)
        on_grid = (values.detach() + large) - large
        parts.append(summed(on_grid))
        values = values - on_grid
    return sum(reversed(parts), summed(values))
