"""Our HMC against NumPyro, BlackJAX, nutpie and CmdStan, on eight models.

    pip install ".[benchmarks]"
    python -m benchmarks.race [--models cells,volatility] [--samplers ours,nutpie]

Run it from the project's root with nothing else running. Each sampler runs on each model in fresh
processes, called heats. Finished heats are kept in the --results folder and not repeated, so a race
can be stopped and resumed. docs/performance.md gives the rules.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .tables import MODELS, SAMPLERS, tables

SETTINGS = Path(__file__).with_name("settings.json")
_UNTUNED = ("ours", "own_form", "numpyro_as_typed")
_writing = threading.Lock()


def _read(path):
    return json.loads(path.read_text()) if path.exists() else {}


def _heat(model, sampler, settings, seeds, options):
    """The findings of a fresh process, with no compiled program left over from another."""
    task = {"name": model, "sampler": sampler, "settings": settings, "seeds": seeds}
    task["folder"] = str(options.results)
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            "SUPERSTAT_CACHE": scratch,
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "PYTENSOR_FLAGS": f"base_compiledir={scratch}",
            "JAX_PLATFORMS": f"{options.platform},cpu".removeprefix("cpu,"),
        }
        if sampler == "nutpie":  # It waits for one gradient at a time.
            environment["JAX_PLATFORMS"] = "cpu"
        if sampler == "numpyro_as_typed":
            environment["JAX_NUM_CPU_DEVICES"] = "4"  # As numpyro.set_host_device_count(4) does.
        command = [sys.executable, "-m", "benchmarks.race.heat", json.dumps(task)]
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{sampler} failed on {model}. Leave it out with --samplers, and resume.")
    *notes, findings = done.stdout.splitlines()
    if notes:
        print("\n".join([f"{sampler} on {model}:", *notes]), file=sys.stderr)
    return json.loads(findings)


def _settings(model, sampler, options):
    """A peer's best on this platform, from a search if none are recorded. None if it is absent."""
    if sampler in _UNTUNED:
        return {}
    key = f"{options.platform} {model} {sampler}"
    if options.search or key not in _read(SETTINGS):
        print(f"Searching for the settings of {sampler} on {model}", file=sys.stderr)
        found = _heat(model, sampler, _read(SETTINGS).get(key, {}), [], options)
        if "skipped" in found:
            print(f"  Skipped: {found['skipped']}", file=sys.stderr)
            return None
        with _writing:
            known = sorted((_read(SETTINGS) | {key: found["settings"]}).items())
            lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in known)
            draft = SETTINGS.with_suffix(".draft")
            draft.write_text(f"{{\n{lines}\n}}\n")
            draft.replace(SETTINGS)
    return _read(SETTINGS)[key]


def _race(model, sampler, options):
    stale = options.results.glob(f"{options.platform}-{model}-{sampler}-*.json")
    for path in list(stale) * options.restart:
        path.unlink()
    settings = _settings(model, sampler, options)
    for heat in range(options.heats * (settings is not None)):
        path = options.results / f"{options.platform}-{model}-{sampler}-{heat}.json"
        if _read(path).get("settings") == settings:
            continue
        print(f"{sampler} on {model}, heat {heat + 1}", file=sys.stderr)
        seeds = [1 + 100 * heat + run for run in range(options.seeds)]
        found = _heat(model, sampler, settings, seeds, options)
        if "skipped" in found:
            print(f"  Skipped: {found['skipped']}", file=sys.stderr)
            return
        found |= {"model": model, "sampler": sampler, "settings": settings}
        path.write_text(json.dumps(found))


def _among(known):
    def names(text):
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{min(unknown)} is not one of {', '.join(known)}")
        return text.split(",")

    return {"type": names, "default": list(known), "help": f"of {', '.join(known)}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        "python -m benchmarks.race",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--models", **_among(MODELS))
    parser.add_argument("--samplers", **_among(SAMPLERS))
    parser.add_argument("--heats", type=int, default=1, help="each times one first answer")
    parser.add_argument("--seeds", type=int, default=5, help="runs in each heat")
    parser.add_argument("--platform", default="cpu", choices=["cpu", "cuda", "rocm"])
    parser.add_argument(
        "--jobs", type=int, default=1, help="for a GPU: heats that compile at once, and run in turn"
    )
    parser.add_argument("--search", action="store_true", help="find the peers' settings anew")
    parser.add_argument("--results", type=Path, default=Path("build/race"))
    parser.add_argument("--restart", action="store_true", help="repeat the chosen finished heats")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    pairs = [(model, sampler) for model in options.models for sampler in options.samplers]
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda pair: _race(*pair, options), pairs))
    heats = options.results.glob(f"{options.platform}-*.json")
    print(tables([_read(path) for path in sorted(heats)]))
