"""The findings of all heats as Markdown tables: medians, with the range in brackets."""

import math
from statistics import geometric_mean, median

MODELS = {
    "joint_exponential": "Joint, exponential",
    "joint_gaussian": "Joint, Gaussian",
    "q_exponential": "q-exponential",
    "cells": "500 cells",
    "volatility": "Volatility",
    "eight_schools": "Eight schools",
    "autoregression": "Autoregression",
    "regression": "Regression",
}
SAMPLERS = {
    "ours": "`ss.HMC`",
    "own_form": "Own form",
    "chees": "BlackJAX ChEES",
    "blackjax_nuts": "BlackJAX NUTS",
    "nutpie": "nutpie",
    "cmdstan": "CmdStan",
    "numpyro": "NumPyro, best",
    "numpyro_as_typed": "NumPyro, as typed",
}
_PEERS = list(SAMPLERS)[2:]


def _number(value, digits=3):
    value = float(f"{value:.{digits}g}")
    size, suffix = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e3 else (1, "")
    decimals = max(digits - 1 - math.floor(math.log10(value / size)), 0)
    return f"{value / size:.{decimals}f}{suffix}"


def _spread(values, digits=3):
    middle = _number(median(values), digits)
    ends = f" ({_number(min(values), 2)}–{_number(max(values), 2)})"
    return middle + ends * (len(values) > 1)


def _table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return f"{title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


class Entry:
    """All the heats of one sampler on one model."""

    def __init__(self, heats):
        self.heats = heats
        self.runs = [run for heat in heats for run in heat["runs"]]
        self.right = [run for run in self.runs if run["fault"] is None]
        self.speeds = [run["ess"] / run["seconds"] for run in self.right]
        self.untraced = [r["ess"] / (r["seconds"] - r["tracing_seconds"]) for r in self.right]
        # The few right runs of a sampler that is mostly wrong are luck.
        self.counts = 2 * len(self.right) > len(self.runs)

    def cell(self, values, digits=3):
        return _spread(values, digits) if self.counts else "wrong" if self.runs else ""


def _ratios(entries, sampler):
    for model, row in entries.items():
        peers = {peer: median(row[peer].speeds) for peer in _PEERS if row[peer].counts}
        if peers and row[sampler].counts:
            yield model, row[sampler], peers, max(peers, key=peers.get)


def _times(speeds, other):
    return _spread([speed / other for speed in speeds]) if other else ""


def _against_peers(entries):
    rows, ratios = [], []
    for model, ours, peers, best in _ratios(entries, "ours"):
        ratios.append([median(speeds) / peers[best] for speeds in (ours.speeds, ours.untraced)])
        versus = [_times(ours.speeds, peers[best]), _number(ratios[-1][1])]
        rows.append(
            [MODELS[model], SAMPLERS[best], *versus, _times(ours.speeds, peers.get("numpyro"))]
        )
    if ratios:
        means = [_number(geometric_mean(column)) for column in zip(*ratios, strict=True)]
        rows.append(["Geometric mean", "", *means, ""])
    header = ["Model", "Fastest peer", "Times that peer", "Without tracing", "Times NumPyro's best"]
    return _table("Ours against the peers' medians", header, rows)


def _own_forms(entries):
    rows = []
    for model, form, peers, best in _ratios(entries, "own_form"):
        plain = entries[model]["ours"]
        gain = _number(median(form.speeds) / median(plain.speeds)) if plain.counts else ""
        versus = [_times(form.speeds, peers[best]), _number(median(form.untraced) / peers[best])]
        rows.append([MODELS[model], _spread(form.speeds), gain, *versus])
    header = [
        "Model",
        "ESS/s",
        "Times the plain model",
        "Times the fastest peer",
        "Without tracing",
    ]
    return _table("The library's own forms", header, rows)


def _against_bare_loop(entries):
    rows = []
    for model, row in entries.items():
        if row["ours"].counts:
            made = median(run["all_gradients"] / run["seconds"] for run in row["ours"].right)
            bare = median(heat["bare_gradients_per_second"] for heat in row["ours"].heats)
            rows.append([MODELS[model], _number(made), _number(bare), f"{made / bare:.0%}"])
    return _table("Gradients a second", ["Model", "`ss.sample`", "Bare loop", "Share"], rows)


def tables(heats):
    entries = {
        model: {
            sampler: Entry([h for h in heats if (h["model"], h["sampler"]) == (model, sampler)])
            for sampler in SAMPLERS
        }
        for model in MODELS
        if any(heat["model"] == model for heat in heats)
    }

    def by_sampler(title, cell):
        samplers = ["ours", *_PEERS]
        rows = [[MODELS[m], *(cell(row[s]) for s in samplers)] for m, row in entries.items()]
        return _table(title, ["Model", *(SAMPLERS[sampler] for sampler in samplers)], rows)

    faults = [
        f"- {heat['sampler']} on {heat['model']}, seed {run['seed']}: {run['fault']}"
        for heat in heats
        for run in heat["runs"]
        if run["fault"]
    ]
    parts = [
        "; ".join(sorted({f"{heat['device']}, {heat['cores']} cores" for heat in heats})),
        by_sampler("Effective draws a second", lambda entry: entry.cell(entry.speeds)),
        _against_peers(entries),
        _own_forms(entries),
        by_sampler(
            "Effective draws for 1,000 gradients, after warm-up",
            lambda entry: entry.cell([1e3 * r["ess"] / r["gradients"] for r in entry.right], 2),
        ),
        by_sampler(
            "Seconds to the first answer, with compilation",
            lambda entry: entry.cell([heat["first_seconds"] for heat in entry.heats], 2),
        ),
        _against_bare_loop(entries),
        "\n".join(["Runs that do not count", "", *(faults or ["None."])]),
    ]
    return "\n\n".join(parts)
