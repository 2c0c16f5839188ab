"""What every adapter needs: element indices, and weights worth checking."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from forcebench.core.batch import Batch
from forcebench.errors import InputError


def element_indices(batch: Batch, elements: Sequence[int]) -> Tensor:
    matches = batch.numbers[:, None] == batch.numbers.new_tensor(elements)
    if unknown := batch.numbers[~matches.any(1)].unique().tolist():
        raise InputError(f"the model knows atomic numbers {list(elements)}, not {unknown}")
    return matches.long().argmax(1)


def randomise_constant_weights(model: nn.Module) -> None:
    """Move biases off zero and gains off one, so that a fault in either changes the result."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad and parameter.unique().numel() == 1:
                parameter.add_(0.1 * torch.randn_like(parameter))
