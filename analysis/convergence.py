"""Training to convergence under each strategy: the cells of `task=fit`."""

import pandas as pd

from .figures.style import Chart, log_ticks, look, strategy_legend, titled_figure
from .listings import Listing, listing_of, verbatim
from .units import error, number

_FORCES = "force_rmse_ev_per_angstrom"


def listing(runs: pd.DataFrame) -> Listing:
    return listing_of(
        "The trained models",
        "",
        runs,
        {
            "seed": lambda r: str(r["seed"]),
            **verbatim("strategy"),
            "force RMSE (meV/Å)": lambda r: number(1e3 * r["metrics"][_FORCES]),
            "energy RMSE (meV/atom)": lambda r: number(
                1e3 * r["metrics"]["energy_rmse_ev_per_atom"]
            ),
            "error in forces": lambda r: error(r["errors"]["forces"]),
            "in gradients": lambda r: error(r["errors"]["force_loss_gradients"]),
            "in hvp": lambda r: error(r["errors"]["hvp"]),
        },
    )


def chart(runs: pd.DataFrame) -> Chart:
    curves = [one[_FORCES] for one in runs["curves"]]
    final = runs.assign(last=[curve[-1] for curve in curves]).groupby("strategy")["last"]
    means = " and ".join(
        f"{number(1e3 * x)} meV/Å under {name}" for name, x in final.mean().items()
    )
    title = f"Training ends at {means}"
    figure = titled_figure(title, 2.8)
    axes = figure.subplots()
    for strategy, curve in zip(runs["strategy"], curves, strict=True):
        style = {"linewidth": 4.0, "alpha": 0.3} if strategy == "eager" else {"linewidth": 1.0}
        epochs, errors = range(1, len(curve) + 1), [1e3 * x for x in curve]
        axes.plot(epochs, errors, color=look(strategy)[0], **style)  # type: ignore[arg-type]
    axes.set(xlabel="epoch", ylabel="force RMSE (meV/Å)", yscale="log")
    axes.grid()
    log_ticks(axes.yaxis)
    strategy_legend(figure, runs["strategy"].unique(), 2)
    return Chart("convergence", title, "One line for each seed; eager's are the wide ones.", figure)
