"""The compile recipe that a model's makers ship, for the models that have one."""

from collections.abc import Callable
from typing import Any

from forcebench.core.batch import Batch
from forcebench.core.declared import offered
from forcebench.core.derivatives import Outputs
from forcebench.errors import Unsupported
from forcebench.strategies.compile_naive import CompileNaive


class MakersCompile(CompileNaive):
    def compile(self, model: Any) -> Callable[[Batch], Outputs]:
        if not offered(model, "makers_compile"):
            raise Unsupported(f"{type(model).__name__} comes with no compile recipe of its own")
        return model.makers_compile(self.stress)


STRATEGY = MakersCompile
