"""Whole processes: `superstat fit` with a warm cache, and on long Parquet files. Linux only."""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

import superstat

TRAINS = Path(__file__).parents[2] / "shared/data/birmingham_trains_2016_17.csv.gz"
FIT = ["-m", "superstat", "fit", "--json", "--local"]


def measured(words: list, cache: Path) -> tuple[float, float, str]:
    """Seconds, the peak of resident memory in GB, and the output."""
    environment = {name: text for name, text in os.environ.items() if not name.startswith("JAX_")}
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, words)],
        env=environment | {"SUPERSTAT_CACHE": str(cache / "cache")},
        stdout=subprocess.PIPE,
        text=True,
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{words} failed.")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9, output


def start_up(folder: Path, repeats: int) -> None:
    if not TRAINS.exists():
        print(f"No start-up is timed: {TRAINS.name} is not at hand.")
        return
    fit = [*FIT, "exponential", TRAINS, "--column", "dep_delay_min", "--xmin", 1]
    print(f"With an empty cache: {measured(fit, folder)[0]:.1f} s")
    pairs = [
        (measured(fit, folder)[0], measured(["-c", "import numpyro"], folder)[0])
        for _ in range(repeats)
    ]
    ours, bare = map(statistics.median, zip(*pairs, strict=True))
    ratios = [first / second for first, second in pairs]
    print(
        f"With a warm cache: {ours:.1f} s, against {bare:.2f} s for `import numpyro`. The ratio is "
        f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})."
    )


def streaming(folder: Path, sizes: list[int]) -> None:
    for number, rows in enumerate([1000, *sizes]):
        path = folder / "waits.parquet"
        # The q-exponential with q = 1.25, by inverting its survival function.
        waits = (
            f"SELECT range AS id, 8 * (pow(1 - random(), -1 / 3) - 1) AS wait FROM range({rows})"
        )
        duckdb.sql(waits).write_parquet(str(path))
        seconds, memory, output = measured([*FIT, "exponential", path, "--column", "wait"], folder)
        q = json.loads(output)["families"]["chi2"]["q"]
        if number:  # The first run fills the cache.
            print(
                f"{rows:>11,} rows: {seconds:5.1f} s, {memory:.2f} GB, "
                f"q = {q['median']:.5f} ({q['lower']:.5f} to {q['upper']:.5f})"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7, help="0 leaves the start-up out.")
    parser.add_argument("--rows", type=int, nargs="*", default=[10**7, 3 * 10**7, 10**8])
    arguments = parser.parse_args()
    compileall.compile_dir(Path(superstat.__file__).parent, quiet=1)  # As pip does.
    with TemporaryDirectory() as folder:
        if arguments.repeats:
            start_up(Path(folder), arguments.repeats)
        if arguments.rows:
            streaming(Path(folder), arguments.rows)


if __name__ == "__main__":
    main()
