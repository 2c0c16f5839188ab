"""One derivative of weights that no longer change: in blocks of atoms, on any number of ranks."""

from itertools import product

import numpy as np
import torch
from torch import nn

from forcebench._torch.calls import has_hooks
from forcebench.core.batch import Batch
from forcebench.core.declared import first_tensor, offered, plain_model
from forcebench.core.derivatives import Outputs, by_autograd
from forcebench.core.frames import Frame
from forcebench.errors import Unsupported
from forcebench.frozen.driver import Exchange, Frozen
from forcebench.frozen.forces import forces_from, virials_from
from forcebench.verify.copies import copied
from forcebench.verify.driver import verify
from forcebench.verify.probes import Trial, noise

__all__ = ["Exchange", "Frozen", "forces_from", "freeze", "virials_from"]


def freeze(model: nn.Module) -> Frozen:
    """A copy of the model for simulation on a CPU, checked against it on a few atoms."""
    model = plain_model(model)
    _require_known(model)
    with torch.inference_mode(False), torch.no_grad():
        model = copied(model).eval().requires_grad_(False)
        frozen = Frozen(model)
        probes = [Batch.from_atoms(_cluster(frozen), frozen.cutoff, frozen.dtype, "cpu")]
        verdict = verify(
            "frozen",
            lambda batch, trial: _outputs(frozen, trial, batch),
            lambda batch, trial: by_autograd(model, trial.of(batch), stress=False),
            probes,
            frozen.dtype,
            in_float64=False,
        )
    if not verdict.ok:
        raise Unsupported(f"its layers disagree with the model: {verdict.reason or verdict.doubt}")
    return frozen


def _require_known(model: nn.Module) -> None:
    """The layers stand in for one `forward`, and read the weights of its modules."""
    name, like = type(model).__name__, first_tensor(model)
    if not offered(model, "layers_for_simulation"):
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


def _cluster(frozen: Frozen) -> Frame:
    """A crooked cube, with the first, a middle and the last element."""
    corners = np.array([*product((0, 1), repeat=3)]) + 0.1 * noise((8, 3)).numpy()
    places = np.resize([0, len(frozen.elements) // 2, -1], 8)
    positions = corners * min(2.0, frozen.cutoff / 2)
    return Frame(np.array(frozen.elements)[places], positions, np.zeros((3, 3)), np.zeros(3, bool))


def _outputs(frozen: Frozen, trial: Trial, batch: Batch) -> Outputs:
    batch, atoms = trial.of(batch), len(batch.numbers)
    receivers, senders = batch.edges
    species = frozen.species(batch.numbers)
    energies, gradients = frozen(species, atoms, receivers, senders, batch.vectors())
    return {
        "energy": energies.sum(0, keepdim=True) + frozen.offset,
        "forces": forces_from(gradients, receivers, senders, atoms),
    }
