"""deepmd-kit's `enable_compile`, which exists only in its exportable backend, `pt_expt`."""

# mypy: disable-error-code="import-not-found"

from typing import Any

import torch
from deepmd.pt_expt.model import BaseModel
from deepmd.pt_expt.train.training import _trace_and_compile
from torch import nn

from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs, outputs_from_gradients
from forcebench.integrations.deepmd.padded_lists import extended_positions
from forcebench.models.layers.potential import sum_per_structure


def exportable_view(template: Any, owner: nn.Module) -> Any:
    """`template` in the exportable backend, computing with the parameters of `owner`.

    The backends name their parameters differently, so each one is filled with its own index and
    followed through upstream's conversion.
    """
    parameters = [parameter for parameter in owner.parameters() if parameter.numel()]
    with torch.no_grad():
        for index, parameter in enumerate(p for p in template.parameters() if p.numel()):
            parameter.fill_(index)
    view = BaseModel.deserialize(template.serialize()).cpu()
    for module in view.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            setattr(module, name, parameters[int(parameter.detach().flatten()[0])])
    view.format_nlist = lambda positions, types, rows, **_: rows  # they arrive formatted
    return view


class Recipe:
    """`model.for_recipe` gives an exportable network and its padded list."""

    def __init__(self, model: Any, stress: bool) -> None:
        self.model, self.stress = model, stress
        self._compiled: dict[tuple[nn.Module, bool], Any] = {}

    def __call__(self, batch: Batch) -> Outputs:
        topology = batch.topology(self.model)
        origin, training = topology["origin"], torch.is_grad_enabled()
        extended = extended_positions(batch, topology)
        view, rows = self.model.for_recipe(topology, extended)
        positions = extended[None] if extended.requires_grad else extended[None].clone()
        inputs = (positions, topology["types"][None], None, rows[None], origin[None], None, None)
        if (view, training) not in self._compiled:
            with torch.enable_grad():
                self._compiled[view, training], _ = _trace_and_compile(
                    view.train(training), positions.detach(), *inputs[1:]
                )
        out = self._compiled[view, training](positions.requires_grad_(), *inputs[1:], None)

        gradient = -out["extended_force"][0].to(extended.dtype)
        gradients = [torch.zeros_like(batch.positions).index_add(0, origin, gradient)]
        if self.stress:  # upstream's own virial is summed over the frame, here the whole batch
            moments = extended[:, :, None] * gradient[:, None, :]
            strain = torch.zeros_like(batch.cell).index_add(0, batch.structure[origin], moments)
            gradients.append((strain + strain.mT) / 2)
        energy = sum_per_structure(out["atom_energy"][0, :, 0], batch).to(extended.dtype)
        return outputs_from_gradients(batch, energy, *gradients)
