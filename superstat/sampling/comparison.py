"""`Comparison`: samplers and exact laws side by side, with one verdict."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from superstat.arguments import require_count
from superstat.errors import InputError
from superstat.result import Result
from superstat.sampling import tails
from superstat.sampling.diagnostics import MIN_ESS
from superstat.sampling.draws import Draws
from superstat.sampling.quantities import Quantities, check_exact, featured, gather
from superstat.sampling.tail_curves import TailCurves, tail_curves
from superstat.text import to_error, with_error

FALSE_ALARM_RATE = 0.001
POWER = 0.9
# Enough to tell n = 5 from n = 6 by more than six standard errors.
_GOAL_WITH_EXACT = 20_000
_GOAL_WITHOUT_EXACT = 2_000
_TEST_COLUMNS = "quantity level threshold first second first_tail second_tail error z".split()  # noqa: SIM905
_PRINTED_QUANTITIES = 4
_PRINTED = {"quantile": (0.05, 0.5, 0.95), "tail": (0.99, 0.999)}


class Comparison(Result):
    """What `compare_samplers` found.

    Attributes:
        verdict: "agree", "disagree" or "inconclusive".
        reasons: Why it is not "agree".
        table: Quantiles and tail probabilities, with a column of values and one of Monte Carlo
            errors for each sampler, and one of exact values.
        tests: Every difference that was tested, with its `z` and the size that was `detectable`.
        performance: A row for each sampler: ESS, times and gradients.
        p_value: The least of the tests' p-values, times their number.
        draws: Each sampler's `Draws`.
    """

    title = "Samplers compared"
    plots: ClassVar = {"tails": "tails", "speed": "speed"}

    def __init__(
        self,
        runs: Mapping[str, Draws],
        exact: Mapping[str, object] | None = None,
        effective_draws: int | None = None,
    ) -> None:
        """Compare finished runs of one model. The other arguments are as in `compare_samplers`."""
        exact = {} if exact is None else exact
        check_exact(exact, _site_shapes(runs))
        goal = needed_draws(exact, effective_draws)
        self.draws = dict(runs)
        self.quantities: list[Quantities] = gather(runs, exact)
        least_ess = {name: run.effective_draws for name, run in runs.items()}
        findings = [one for group in self.quantities for one in tails.examine(group, least_ess)]
        self.table = pd.DataFrame([row for one in findings for row in _rows(one)])
        self.performance = pd.DataFrame.from_dict(
            {name: _performance(run) for name, run in runs.items()}, orient="index"
        )

        # The errors of an unconverged run mean nothing, so it can neither agree nor disagree.
        sound = {tails.EXACT, *(name for name, run in runs.items() if run.converged)}
        rows = [row for one in findings for row in tails.tests(one)]
        rows = [row for row in rows if {row["first"], row["second"]} <= sound]
        self.tests = pd.DataFrame(rows, columns=_TEST_COLUMNS)
        # Bonferroni's bound holds however the tests depend on each other.
        self.critical_z = float(-ndtri(FALSE_ALARM_RATE / (2 * max(len(rows), 1))))
        self.tests["detectable"] = (self.critical_z + ndtri(POWER)) * self.tests["error"]
        worst = max(rows, key=lambda row: abs(row["z"]), default=None)
        self.max_z = float(abs(worst["z"])) if worst else np.nan
        self.p_value = float(np.minimum(1, 2 * len(rows) * ndtr(-self.max_z)))

        self.reasons = self.problems
        self.reasons += [
            f"{name} reached only {run.effective_draws:,.0f} of the {goal:,.0f} effective draws "
            "that are needed for agreement to mean something."
            for name, run in runs.items()
            if run.converged and run.effective_draws < goal
        ]
        if not rows and not self.reasons:
            self.reasons.append("No quantity varies enough to be tested.")
        self.verdict = "inconclusive" if self.reasons else "agree"
        if worst and self.max_z > self.critical_z:
            self.verdict = "disagree"
            self.reasons.insert(
                0,
                f"P({worst['quantity']} > {worst['threshold']:.4g}) is {worst['first_tail']:.4g} "
                f"by {worst['first']}, but {worst['second_tail']:.4g} by {worst['second']}.",
            )

    @property
    def problems(self) -> list[str]:
        return [
            f"{name} did not converge. {problem}"
            for name, run in self.draws.items()
            for problem in run.problems
        ]

    @property
    def agree(self) -> bool:
        return self.verdict == "agree"

    @property
    def detectable(self) -> float:
        """The smallest difference in a probability that every test would find 9 times in 10."""
        return float(self.tests["detectable"].max())

    def tail_curves(self, most: int) -> list[TailCurves]:
        """For the first component of each site: those with an exact law, if there are any."""
        return [tail_curves(group) for group in featured(self.quantities)[:most]]

    def tables(self) -> dict[str, pd.DataFrame]:
        speed = self.performance.rename_axis("sampler")
        return {"comparison": self.table.copy(), "speed": speed.copy()}

    def to_dict(self) -> dict[str, Any]:
        """Everything but the draws, as plain values."""
        facts = ("verdict", "agree", "reasons", "p_value", "max_z", "critical_z", "detectable")
        return self._values(*facts, "converged", "problems") | {
            "false_alarm_rate": FALSE_ALARM_RATE,
            "tests": len(self.tests),
            "samplers": self.performance.to_dict("index"),
            "table": self.table.to_dict("records"),
        }

    def __repr__(self) -> str:
        verdict = [f"Verdict: {self.verdict}", *(f"- {reason}" for reason in self.reasons)]
        parts = ["\n".join(verdict + self._power_text()), self._values_text(), self._speed_text()]
        return "\n\n".join(parts)

    def _power_text(self) -> list[str]:
        if self.tests.empty:
            return []
        outer = self.tests.loc[
            abs(self.tests["second_tail"] - 0.5).between(0.485, 0.495), "detectable"
        ]
        in_tail = f" ({outer.max():.2g} in a 1% tail)" if len(outer) else ""
        lines = [
            f"The largest of {len(self.tests)} differences is {self.max_z:.1f} Monte Carlo errors. "
            f"The limit is {self.critical_z:.1f}, for {FALSE_ALARM_RATE:.1%} false alarms.",
            f"Smallest difference in a probability that would be detected {POWER:.0%} of the time: "
            f"{self.detectable:.2g}{in_tail}.",
        ]
        return lines + [
            f"{len(group.labels)} of the {group.total} components of "
            f"{group.labels[0].rpartition('[')[0]} were compared, evenly spaced."
            for group in self.quantities
            if len(group.labels) < group.total
        ]

    def _values_text(self) -> str:
        shown = [group.labels[0] for group in featured(self.quantities)][:_PRINTED_QUANTITIES]
        if self.verdict == "disagree":
            shown.append(self.tests.loc[self.tests["z"].abs().idxmax(), "quantity"])
        lines = {}
        for row in self.table[self.table["quantity"].isin(shown)].to_dict("records"):
            if row["level"] not in _PRINTED[row["statistic"]]:
                continue
            what = f"{row['level']:.0%} quantile"
            if row["statistic"] == "tail":
                what = f"P(> {row['threshold']:.4g})"
            cells = {name: with_error(row[name], row[f"{name}_mcse"]) for name in self.draws}
            # Rounding to the errors' scale turns an exact median of 1e-17 into 0.
            error = min(row[f"{name}_mcse"] for name in self.draws)
            value = 0.0 if abs(row[tails.EXACT]) < 1e-6 * error else row[tails.EXACT]
            exact = "" if np.isnan(value) else to_error(value, error)
            lines[row["quantity"], what] = cells | {tails.EXACT: exact}
        text = pd.DataFrame.from_dict(lines, orient="index")
        hidden = self.table["quantity"].nunique() - len(set(shown))
        more = f"\n... and {hidden} more quantities in the full table" if hidden else ""
        return text.loc[:, (text != "").any()].to_string() + more

    def _speed_text(self) -> str:
        styles = {
            "ess": ("ESS", "{:,.0f}"),
            "ess_per_second": ("ESS/s", "{:,.0f}"),
            "ess_per_gradient": ("ESS/gradient", "{:.3f}"),
            "run_seconds": ("run", "{:.2f} s"),
            "compile_seconds": ("compile", "{:.1f} s"),
            "divergences": ("divergences", "{}"),
        }
        columns = {
            title: self.performance[k].map(style.format) for k, (title, style) in styles.items()
        }
        text = pd.DataFrame(columns).to_string()
        speeds = self.performance.loc[self.performance["converged"], "ess_per_second"].nlargest(2)
        if len(speeds) == 2 and self.verdict != "disagree":
            (first, second), ratio = speeds.index, speeds.iloc[0] / speeds.iloc[1]
            text += (
                f"\n{first} and {second} were equally fast."
                if ratio < 1.05
                else f"\n{first} was faster: {ratio:.1f} times the effective draws a second of "
                f"{second}."
            )
        return text


def needed_draws(exact: Mapping[str, object], effective_draws: int | None) -> int:
    """The effective draws that each run must have before it may agree."""
    if effective_draws is None:
        return _GOAL_WITH_EXACT if exact else _GOAL_WITHOUT_EXACT
    require_count("effective_draws", effective_draws, least=MIN_ESS)
    return effective_draws


def _site_shapes(runs: Mapping[str, Draws]) -> dict[str, tuple[int, ...]]:
    shapes = [{name: site.shape[2:] for name, site in run.items()} for run in runs.values()]
    if not shapes or any(other != shapes[0] for other in shapes):
        raise InputError(f"A comparison needs runs with the same sites, but they have {shapes}.")
    if tails.EXACT in runs:
        raise InputError(f"The name {tails.EXACT!r} is kept for exact laws. Rename that run.")
    return shapes[0]


def _rows(findings: tails.Findings) -> list[dict[str, Any]]:
    rows = []
    for statistic, exact in [("quantile", findings.exact_quantile), ("tail", findings.exact_tail)]:
        for i, level in enumerate(tails.LEVELS):
            threshold = findings.thresholds[i] if statistic == "tail" else np.nan
            row = {"quantity": findings.label, "statistic": statistic, "level": level}
            row |= {"threshold": threshold, tails.EXACT: np.nan if exact is None else exact[i]}
            for name, estimate in findings.estimates.items():
                row[name] = getattr(estimate, statistic)[i]
                row[f"{name}_mcse"] = getattr(estimate, f"{statistic}_mcse")[i]
            rows.append(row)
    return rows


def _performance(run: Draws) -> dict[str, Any]:
    return {
        "chains": run.num_chains,
        "draws": run.num_draws,
        "converged": run.converged,
        "divergences": run.divergences,
        "acceptance_rate": run.acceptance_rate,
        "ess": run.effective_draws,
        "ess_per_second": run.effective_draws / run.run_seconds,
        "ess_per_gradient": run.effective_draws / run.gradients,
        "gradients": run.gradients,
        "run_seconds": run.run_seconds,
        "compile_seconds": run.compile_seconds,
    }
