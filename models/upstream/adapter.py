"""What every adapter needs: element indices, weights worth checking, and help with traces."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode

from forcebench.batch import Batch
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


def unregister_aliases(model: nn.Module) -> None:
    """Keep a submodule that has two names as a plain attribute under the second.

    `torch.func.functional_call` would swap its tensors twice, and leave the stand-ins behind.
    """
    seen: set[nn.Module | None] = set()
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in seen:
                parent.__dict__[name] = parent._modules.pop(name)
            seen.add(child)


def values_are_hidden() -> bool:
    """Whether this call is a `make_fx` trace, where no branch or shape may depend on data."""
    if torch.compiler.is_dynamo_compiling():
        return False
    mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    return isinstance(mode, FakeTensorMode)
