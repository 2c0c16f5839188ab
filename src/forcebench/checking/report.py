"""What a check found, as data and as a table."""

import textwrap
from dataclasses import dataclass, field
from math import isnan

from forcebench.verify.verdict import Outcome, outcome_of

# Always in the table, if only to say why they were not checked.
DERIVATIVES = ("forces", "stress", "force_loss_gradients", "hvp")
_ORDER = ("energy", *DERIVATIVES, "parameter_gradients")
_NAMED_PARAMETERS = 8
_WIDTH = 100


@dataclass(frozen=True)
class Finding:
    """One quantity under one probe. `error` is NaN where there was no number to compare."""

    quantity: str
    probe: str
    error: float
    limit: float
    cause: str = ""
    parameters: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return outcome_of(self.error, self.limit) is Outcome.RIGHT


@dataclass
class Report:
    model: str
    strategy: str
    dtype: str
    findings: list[Finding] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # quantity or probe: why

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.ok]

    @property
    def ok(self) -> bool:
        return bool(self.findings) and not self.failures

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        failed = self._quantities(self.failures)
        probes = len({finding.probe for finding in self.findings})
        outcome = f"ok on {probes} probes" if self.ok else f"WRONG: {', '.join(failed)}"
        lines = [f"{self.model}, {self.strategy}, {self.dtype}: {outcome}", "", *self._table()]
        for paragraph in [*self._causes(), *self._omissions()]:
            lines += ["", textwrap.fill(paragraph, _WIDTH, break_long_words=False)]
        return "\n".join(lines)

    __repr__ = __str__

    @staticmethod
    def _quantities(findings: list[Finding]) -> list[str]:
        present = dict.fromkeys(finding.quantity for finding in findings)
        return [*(q for q in _ORDER if q in present), *(q for q in present if q not in _ORDER)]

    def _table(self) -> list[str]:
        rows = [("quantity", "verdict", "error", "limit", "worst probe")]
        for quantity in self._quantities(self.findings):
            worst = max(
                (finding for finding in self.findings if finding.quantity == quantity),
                key=lambda one: (not one.ok, not isnan(one.error), one.error / (one.limit or 1)),
            )
            error = "NaN" if isnan(worst.error) else f"{worst.error:.1e}"
            verdict = "ok" if worst.ok else "WRONG"
            rows.append((quantity, verdict, error, f"{worst.limit:.1e}", worst.probe))
        checked = {row[0] for row in rows}
        rows += [(q, "not checked", "", "", "") for q in DERIVATIVES if q not in checked]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

    def _causes(self) -> list[str]:
        paragraphs = []
        for cause in dict.fromkeys(finding.cause for finding in self.failures):
            findings = [finding for finding in self.failures if finding.cause == cause]
            probes = "; ".join(dict.fromkeys(finding.probe for finding in findings))
            text = f"{', '.join(self._quantities(findings))} ({probes}): {cause}"
            names = list(dict.fromkeys(name for one in findings for name in one.parameters))
            if names:
                more = len(names) - _NAMED_PARAMETERS
                text += f" Parameters affected: {', '.join(names[:_NAMED_PARAMETERS])}"
                text += f" and {more} more." if more > 0 else "."
            paragraphs.append(text)
        return paragraphs

    def _omissions(self) -> list[str]:
        return [
            f"Not checked: {', '.join(k for k in self.skipped if self.skipped[k] == why)} ({why})."
            for why in dict.fromkeys(self.skipped.values())
        ]
