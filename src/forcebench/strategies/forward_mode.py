"""A pitfall: forces by forward mode, with one tangent for each coordinate. For small systems."""

from collections.abc import Callable
from typing import Any

import torch

from forcebench.strategies.functional import Functional


class ForwardMode(Functional):
    def differentiated(self, energy: Callable[..., Any], arguments: tuple[int, ...]) -> Any:
        return torch.func.jacfwd(energy, argnums=arguments, has_aux=True)


STRATEGY = ForwardMode
