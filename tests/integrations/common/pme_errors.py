"""Print the force errors of our PME and of torch-pme on one mesh, against a converged sum.

`python pme_errors.py WORKLOAD.npz`, in torch-pme's environment.
"""

import json
import sys

import torch

from forcebench import Batch, prepare
from forcebench.integrations.torchpme.benchmark import UpstreamPME
from forcebench.models.pme import PME
from forcebench.systems import Workload

torch.set_default_dtype(torch.float64)
WATER = Workload.load(sys.argv[1])


def forces(family, **settings):
    torch.manual_seed(0)  # the same charges for all
    model = family(WATER.elements, **settings)
    with torch.no_grad():
        return prepare(model, "eager")(Batch.from_atoms(WATER.frames, model.cutoff))["forces"]


converged = forces(PME, cutoff=10.0, smearing=1.25, nodes=10, mesh_spacing=0.25)
found = {"ours": forces(PME), "upstream": forces(UpstreamPME)}
errors = {name: (x - converged).abs().max() / converged.abs().max() for name, x in found.items()}
print(json.dumps({name: error.item() for name, error in errors.items()}))
