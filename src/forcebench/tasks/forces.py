"""Energy and forces, with no graph kept."""

import torch
from torch import nn

from forcebench.gate.probe import Case
from forcebench.tasks import Task
from forcebench.verify.comparison import Quantities


class Forces(Task):
    def step(self, fast: nn.Module, case: Case) -> Quantities:
        with torch.no_grad():
            outputs = fast(case.batch)
        names = ("energy", "forces", "stress") if self.stress else ("energy", "forces")
        return {name: outputs[name] for name in names}
