"""What has become of this process's accelerated calls, for the summary that ends a launch."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

_MOST_REASONS = 3


@dataclass
class Tally:
    replaced: str | None = None
    on_kernels: int = 0
    on_tables: int = 0  # of those
    as_before: Counter[str] = field(default_factory=Counter)  # by the reason

    def summary(self, name: str) -> str:
        calls = self.on_kernels + self.as_before.total()
        parts = [
            f"replaced {self.replaced or f'nothing of {name}'}",
            f"{self.on_kernels:,} of {calls:,} calls ({100 * self.on_kernels // calls} %) "
            "ran on our kernels",
        ]
        if self.on_tables:
            exact = "`--strategy custom_op` runs the exact kernels alone"
            parts.append(f"{self.on_tables:,} of them read tables ({exact})")
        elif self.on_kernels:
            parts.append("all were exact, with no table")
        reasons = self.as_before.most_common(_MOST_REASONS)
        parts += [f"{count:,} ran as before: {reason}" for reason, count in reasons]
        if rest := self.as_before.total() - sum(count for _, count in reasons):
            parts.append(f"{rest:,} ran as before for other reasons, which stand above")
        return "; ".join(parts)


# By the name of the model's class, since a trainer loads and copies its model several times.
TALLIES = defaultdict[str, Tally](Tally)
# For `launch`: these run after a call on the CPU that has passed a check.
AFTER_A_CHECK: list[Callable[[], None]] = []
