"""One derivative of weights that no longer change: in blocks of atoms, on any number of ranks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import nn

from forcebench._torch.calls import has_hooks
from forcebench.core.batch import Batch
from forcebench.core.declared import (
    cutoff_of,
    declared_elements,
    first_tensor,
    most_neighbours,
    offered,
    plain_model,
)
from forcebench.core.derivatives import Outputs, by_autograd
from forcebench.core.frames import Frame
from forcebench.errors import Unsupported
from forcebench.frozen.driver import Exchange, Frozen
from forcebench.frozen.forces import forces_from, virials_from
from forcebench.verify.copies import copied
from forcebench.verify.driver import verify
from forcebench.verify.probes import Trial, noise

__all__ = ["Exchange", "Frozen", "forces_from", "freeze", "freeze_periodic", "virials_from"]

_TILTED = np.array([[0.9, 0.0, 0.1], [0.2, 1.1, 0.0], [0.1, -0.3, 1.3]])  # a cell, in cutoffs


def freeze(model: nn.Module) -> Frozen:
    """A copy of the model for simulation on a CPU, checked against it on a few atoms."""
    with torch.inference_mode(False), torch.no_grad():
        model = _frozen_copy(model, "layers_for_simulation")
        try:
            frozen = Frozen(model)
        except (AttributeError, LookupError, TypeError) as error:
            raise Unsupported(
                f"its modules are not those that it was built with: {error}"
            ) from error
        _verify(model, partial(_outputs, frozen), _cluster(model))
    return frozen


def freeze_periodic(model: nn.Module, skin: float) -> Callable[[Frame], Outputs]:
    """The same for a model without layers. It takes whole periodic structures."""
    with torch.inference_mode(False), torch.no_grad():
        whole: Any = _frozen_copy(model, "periodic_simulation")
        simulation, cell = whole.periodic_simulation(skin), _TILTED * cutoff_of(model)
        _verify(whole, simulation, replace(_cluster(whole), cell=cell, pbc=np.ones(3, bool)))
    return simulation


def _verify(model: nn.Module, candidate: Callable[[Frame], Outputs], probe: Frame) -> None:
    dtype = first_tensor(model).dtype

    def tried(frame: Frame, trial: Trial) -> Frame:
        positions = trial.rattled(torch.tensor(frame.positions, dtype=dtype, device="cpu"))
        return replace(frame, positions=positions.double().numpy())

    def reference(frame: Frame, trial: Trial) -> Outputs:
        batch = Batch.from_atoms(tried(frame, trial), cutoff_of(model), dtype, "cpu")
        return by_autograd(model, batch, stress=bool(frame.pbc.any()))

    sides = (lambda frame, trial: candidate(tried(frame, trial)), reference)
    if not (verdict := verify("frozen", *sides, [probe], dtype, in_float64=False)).ok:
        raise Unsupported(f"its layers disagree with the model: {verdict.reason or verdict.doubt}")


def _frozen_copy(model: nn.Module, method: str) -> nn.Module:
    """What `method` gives stands in for one `forward`, and reads the weights of its modules."""
    model = plain_model(model)
    name, like = type(model).__name__, first_tensor(model)
    if not offered(model, method):
        raise Unsupported(f"{name} cannot be run one layer at a time")
    if not like.is_cpu or like.dtype not in (torch.float32, torch.float64):
        raise Unsupported(
            f"layers need float32 or float64 on a CPU, not {like.dtype} on {like.device}"
        )
    if has_hooks(model):
        raise Unsupported(f"{name} has hooks, which its layers would not call")
    packages = {"forcebench", "torch"}
    if package_model := offered(model, "package_model"):
        packages |= {"e3nn", type(package_model()[0]).__module__.partition(".")[0]}
    for path, module in model.named_modules():
        is_foreign = type(module).__module__.partition(".")[0] not in packages
        is_patched = "forward" in vars(module) and not isinstance(module, torch.jit.ScriptModule)
        if is_foreign or is_patched:
            raise Unsupported(f"{path or name} has code of its own, which the layers would not run")
    return copied(model).eval().requires_grad_(False)


def _cluster(model: nn.Module) -> Frame:
    """A crooked cube, with the first, a middle and the last element."""
    elements = declared_elements(model)
    corners = np.array([*product((0, 1), repeat=3)]) + 0.1 * noise((8, 3)).numpy()
    places = np.resize([0, len(elements) // 2, -1], 8)
    positions = corners * min(2.0, cutoff_of(model) / 2)
    cube = Frame(np.array(elements)[places], positions, np.zeros((3, 3)), np.zeros(3, bool))
    return cube.with_at_most(most_neighbours(model))


def _outputs(frozen: Frozen, frame: Frame) -> Outputs:
    batch, atoms = Batch.from_atoms(frame, frozen.cutoff, frozen.dtype, "cpu"), len(frame.numbers)
    receivers, senders = batch.edges
    species = frozen.species(batch.numbers)
    energies, gradients = frozen(species, atoms, receivers, senders, batch.vectors())
    return {
        "energy": energies.sum(0, keepdim=True) + frozen.offset,
        "forces": forces_from(gradients, receivers, senders, atoms),
    }
