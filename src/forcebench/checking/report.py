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
# From best to worst.
_VERDICTS = {Outcome.RIGHT: "ok", Outcome.CANNOT_TELL: "CANNOT TELL", Outcome.WRONG: "WRONG"}
_rank = list(_VERDICTS).index


@dataclass(frozen=True)
class Finding:
    """One quantity under one probe. `error` is NaN where there was no number to compare.

    Where it is not `decided`, `cause` says why the probe could not tell.
    """

    quantity: str
    probe: str
    error: float
    limit: float
    cause: str = ""
    parameters: tuple[str, ...] = ()
    decided: bool = True

    @property
    def outcome(self) -> Outcome:
        return outcome_of(self.error, self.limit, None if self.decided else "undecided")

    @property
    def ok(self) -> bool:
        return self.outcome is Outcome.RIGHT


@dataclass
class Report:
    model: str
    strategy: str
    dtype: str
    findings: list[Finding] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # quantity or probe: why
    notes: list[str] = field(default_factory=list)

    @property
    def failures(self) -> list[Finding]:
        """Those that are wrong, and those that cannot tell."""
        return [finding for finding in self.findings if not finding.ok]

    @property
    def wrong(self) -> list[str]:
        return self._quantities([one for one in self.findings if one.outcome is Outcome.WRONG])

    @property
    def outcome(self) -> Outcome:
        outcomes = (finding.outcome for finding in self.findings)
        return max(outcomes, key=_rank, default=Outcome.CANNOT_TELL)

    @property
    def ok(self) -> bool:
        return self.outcome is Outcome.RIGHT

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        failed = ", ".join(self.wrong or self._quantities(self.failures)) or "nothing was checked"
        probes = len({finding.probe for finding in self.findings})
        outcome = f"ok on {probes} probes" if self.ok else f"{_VERDICTS[self.outcome]}: {failed}"
        lines = [f"{self.model}, {self.strategy}, {self.dtype}: {outcome}", "", *self._table()]
        for paragraph in [*self._causes(), *self.notes, *self._omissions()]:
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
                key=lambda x: (_rank(x.outcome), not isnan(x.error), x.error / (x.limit or 1)),
            )
            error = "NaN" if isnan(worst.error) else f"{worst.error:.1e}"
            verdict = _VERDICTS[worst.outcome]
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
            text = text if findings[0].decided else f"Cannot tell {text}"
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
