"""The commands that sample models."""

from pathlib import Path
from typing import Annotated, Any

import typer

import superstat as ss
from superstat.cli.outputs import Outputs, try_to_write
from superstat.cli.shared import Json, Seed, plain_errors, print_json, show, tell
from superstat.errors import InputError

SAMPLERS = {"hmc": "HMC", "nuts": "NUTS", "metropolis": "Metropolis"}

File = Annotated[
    Path,
    typer.Argument(
        exists=True,
        dir_okay=False,
        help="A Python file that defines `model`, and maybe `data`, `exact` and `proposal`.",
    ),
]
Device = Annotated[
    str | None,
    typer.Option(help="cpu, gpu, or all to share chains among devices. The default is JAX's."),
]
TargetAccept = Annotated[
    float | None,
    typer.Option(help="Raise it for smaller steps. By default 0.8, and 0.23 to 0.44 for a walk."),
]


def _sampler_name(name: str) -> str:
    if name.strip().lower() not in SAMPLERS:
        raise InputError(f"There is no sampler {name!r}. Choose from: {', '.join(SAMPLERS)}.")
    return SAMPLERS[name.strip().lower()]


def _sampler(name: str, target_accept: float | None, proposal: Any) -> Any:
    if name == "Metropolis" and proposal is not None:
        return ss.Metropolis(proposal)
    return getattr(ss, name)(**{} if target_accept is None else {"target_accept": target_accept})


def _answer(result: Any, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        show(result)


def sample(
    context: typer.Context,
    file: File,
    sampler: Annotated[str, typer.Option(help="hmc, nuts (NumPyro's) or metropolis.")] = "hmc",
    chains: Annotated[int | None, typer.Option(help="The default suits the model.")] = None,
    warmup: Annotated[int | None, typer.Option(help="Iterations of tuning.")] = None,
    draws: Annotated[int | None, typer.Option(help="For each chain.")] = None,
    keep: Annotated[
        str | None, typer.Option(help="The sites to keep, with commas. The default is all.")
    ] = None,
    thin: Annotated[int, typer.Option(help="Iterations for each draw that is kept.")] = 1,
    target_accept: TargetAccept = None,
    out: Annotated[Path | None, typer.Option(dir_okay=False, help="Save the draws (.nc).")] = None,
    device: Device = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Sample a NumPyro model, and summarise the draws."""
    from superstat.model_file import open_model

    with plain_errors():
        outputs = Outputs(out=out)
        outputs.check()
        name = _sampler_name(sampler)
        sites = None if keep is None else [site.strip() for site in keep.split(",")]
        with open_model(file) as (model, data, _, proposal):
            settings = _sampler(name, target_accept, proposal)
            result = ss.sample(
                model,
                data,
                settings,
                chains,
                warmup,
                draws,
                seed,
                check=False,
                device=device,
                keep=sites,
                thin=thin,
            )
        try:
            _answer(result, as_json)
        finally:
            outputs.write(result, context)
    raise typer.Exit(0 if result.converged else 1)


def compare(
    context: typer.Context,
    file: File,
    samplers: Annotated[
        str, typer.Option(help="Of hmc, nuts and metropolis, with commas.")
    ] = "hmc,nuts",
    effective_draws: Annotated[
        int | None,
        typer.Option(help="What each must reach: 20,000 with an exact law, and else 2,000."),
    ] = None,
    target_accept: TargetAccept = None,
    plot: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Plot the tails (.png, .pdf or .svg).")
    ] = None,
    device: Device = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Check samplers against each other and the exact law, and see which is faster."""
    from superstat.model_file import open_model

    with plain_errors():
        outputs = Outputs(plot=plot)
        outputs.check()
        names = [_sampler_name(name) for name in samplers.split(",")]
        with open_model(file) as (model, data, exact, proposal):
            settings = [_sampler(name, target_accept, proposal) for name in names]
            result = ss.compare_samplers(
                model, data, settings, exact, seed, effective_draws, device
            )
        try:
            _answer(result, as_json)
        finally:
            outputs.write(result, context)
    raise typer.Exit(0 if result.agree else 1)


def demo(
    plots: Annotated[
        Path | None, typer.Option(file_okay=False, help="A folder for plots of the tails.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Cross-check the paper's two examples, then fit New York's flight delays."""
    from superstat.demo import (
        describe_fit,
        describe_flights,
        examples,
        fit_flights,
        flight_posterior,
    )

    def heading(text: str) -> None:
        (tell if as_json else show)(typer.style(f"\n{text}\n", bold=True))

    results, written = {}, []
    with plain_errors():
        if plots:
            plots.mkdir(parents=True, exist_ok=True)
        for number, example in enumerate(examples(), 1):
            heading(f"{number}. {example.title}")
            result = ss.compare_samplers(
                example.model, example.data, exact=example.exact, seed=seed
            )
            results[example.name] = result
            if not as_json:
                show(result)
            if plots and example.exact:
                written.append(try_to_write(plots / f"{example.name}.png", result.plot))
        posterior = flight_posterior(results["flights"])
        if not as_json:
            show(f"\n{describe_flights(posterior)}")
        title = "Does the q-exponential fit those delays? ss.fit ranks it among five families"
        heading(f"{len(results) + 1}. {title}")
        fit = fit_flights(seed)
        if as_json:
            report = {name: result.to_dict() for name, result in results.items()}
            report["flights"] |= {"posterior": posterior, "fit": fit.to_dict()}
            print_json(report)
        else:
            show(describe_fit(fit))
    if not all(written):
        raise typer.Exit(2)
    raise typer.Exit(0 if fit.converged and all(one.agree for one in results.values()) else 1)
