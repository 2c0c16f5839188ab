"""On a GPU, an accelerated model replays CUDA graphs for as long as that works."""

import os
from typing import TYPE_CHECKING

from torch import Tensor

from forcebench.core.batch import Batch
from forcebench.core.derivatives import Outputs
from forcebench.integrations import say
from forcebench.strategies import Strategy

if TYPE_CHECKING:
    from forcebench.preparing.replay import Replayed

SWITCH = "FORCEBENCH_CUDA_GRAPHS"


class ReplayedOnGpu:
    def __init__(self, strategy: Strategy) -> None:
        self._strategy, self._failed = strategy, False
        self._replayed: Replayed | None = None

    @property
    def replays(self) -> int:
        return self._replayed.replays if self._replayed else 0

    def __call__(self, batch: Batch) -> Outputs:
        if _is_wanted(batch.positions) and not self._failed:
            from forcebench.preparing.replay import Replayed  # imports the compiler

            self._replayed = self._replayed or Replayed(self._strategy)
            try:
                return self._replayed(batch)
            except Exception as error:  # such as no memory for one more graph
                self._failed, self._replayed = True, None
                cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
                say(f"our kernels run without CUDA graphs, after {cause}")
        return self._strategy(batch)


def _is_wanted(positions: Tensor) -> bool:
    return positions.is_cuda and os.environ.get(SWITCH) != "0"
