"""Many groups, on this machine's cores and on a Dask cluster."""

import json
import os
import signal
import threading
import time

import dask.array
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from fits import lomax_of, waits
from scipy import special, stats
from support import FALSE_ALARM_RATE, assert_follows
from typer.testing import CliRunner

import superstat as ss
from superstat.cli import app

CHI2 = {"local": "exponential", "families": ["chi2"]}


def sensors(count, size=1500):
    return {
        f"s{i}": np.rint(10 * waits(size, seed=i)) if i % 2 else waits(size, i)
        for i in range(count)
    }


@pytest.mark.parametrize("size", [40, 2000])
def test_a_group_has_the_posterior_of_a_sum_over_a_grid(size):
    """Copies of one group get their own seeds, so together they make a long run."""
    values = waits(size)
    groups = ss.fit_groups(dict.fromkeys(range(6), values), dependence=False, **CHI2)
    centre = groups[0].posteriors["chi2"][0].scales.log_beta
    log_n = np.linspace(-2, 22, 600) if size < 100 else np.linspace(1, 2.8, 200)
    log_beta = np.log(1.5) + np.linspace(-12, 12, 60)[:, None] / size**0.5
    logs = [lomax_of(np.exp(x), np.exp(log_beta)).logpdf(values).sum(axis=1) for x in log_n]
    logs = special.logsumexp(logs + stats.norm.logpdf(log_beta[:, 0], centre, 5), axis=1)
    masses = special.softmax(logs + stats.invgamma.logpdf(np.exp(log_n), 0.5, scale=0.25) + log_n)
    edges = np.append(2 * log_n[0] - log_n[1], log_n) + np.diff(log_n)[0] / 2
    draws = np.vstack([fit["chi2"]["n"][:, :200] for fit in groups.values()])
    assert len(np.unique(draws[:, -1])) == len(draws)
    assert_follows(np.log(draws), stats.rv_histogram((masses, edges), density=False))


def test_groups_agree_with_single_fits_and_a_bad_one_gets_its_reason():
    columns = sensors(4) | {"few": [1.0, 2.0], "flat": [3.0] * 20, "wild": [*waits(20), np.inf]}
    table = pd.concat({k: pd.Series(x) for k, x in columns.items()}, names=["sensor", None])
    table = table.rename("wait").reset_index("sensor").sort_index(kind="stable")
    table = pd.concat([table, pd.DataFrame({"sensor": [None], "wait": [1.0]})])
    groups = ss.fit_groups(table["wait"], by=table["sensor"], **CHI2)
    assert (list(groups), groups.table.index.name) == (list(sensors(4)), "sensor")
    assert groups.notes[:2] == [
        "1 value without a label left out.",
        "In 2 groups the values have a step of 1.",
    ]
    for label, words in [("few", "at least 10"), ("flat", "are 3"), ("wild", "must be finite")]:
        assert words in groups.table.loc[label, "reason"]
        with pytest.raises(KeyError, match=words):
            groups[label]
    for label, fit in groups.items():
        alone = ss.fit(columns[label], **CHI2)
        assert (fit.notes, fit.has_mixing, fit.name) == (alone.notes, alone.has_mixing, "wait")
        both = [one["chi2"].summary("q").iloc[0] for one in (fit, alone)]
        error = np.hypot(*(row["mcse_median"] for row in both))
        gap = groups.table.loc[label, "q"] - both[1]["median"]
        assert abs(gap) < stats.norm.isf(FALSE_ALARM_RATE / 8) * error
    assert json.loads(json.dumps(groups.to_dict()))["groups"][0]["label"] == "few"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "sensor"}, "not a name"),
        ({"by": [1, 2]}, "one entry for each"),
        ({"by": None}, "Give by="),
        ({"by": [None] * 30}, "no value has a label"),
        ({"xmin": 2, "xmax": 1}, "xmin must lie below"),
        ({"priors": {"z": 1}}, "prior of 'z'"),
        ({"client": "localhost"}, "distributed.Client"),
        ({"values": pd.Series(waits(30)).sort_values(), "by": pd.Series([0] * 30)}, "indexes"),
        ({"workers": 0}, "workers"),
        ({"values": np.ones(30_000), "by": np.arange(30_000)}, "past the limit of 20,000"),
    ],
)
def test_a_mistake_in_the_call_is_no_fault_of_a_group(options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.fit_groups(**{"values": waits(30), "by": [0] * 30} | CHI2 | options)


def test_labels_of_any_kind_stay_apart_and_failures_keep_the_usual_columns():
    labels = [1, "1", ("a", 0), ("a", 1)]
    table = ss.fit_groups(waits(8), labels * 2, **CHI2).table
    assert set(table.index) == set(labels)
    assert table["q"].isna().all()


@pytest.mark.slow
def test_processes_give_the_same_table():
    columns = sensors(6, 400)
    tables = [ss.fit_groups(columns, **CHI2, workers=count).table for count in (1, 2)]
    pd.testing.assert_frame_equal(*tables)


def kill_a_worker_once(client, is_time):
    """In the background, as soon as `is_time` holds of the scheduler for some worker."""
    pids, killed = client.run(os.getpid), []

    def watch():
        deadline = time.monotonic() + 200
        while not killed and time.monotonic() < deadline:
            for address, worker in list(client.cluster.scheduler.workers.items()):
                if not killed and address in pids and is_time(worker):
                    os.kill(pids[address], signal.SIGKILL)
                    killed.append(address)
            time.sleep(0.002)

    threading.Thread(target=watch, daemon=True).start()
    return killed


@pytest.mark.slow
def test_a_cluster_gives_the_local_answers_though_workers_are_killed(tmp_path, monkeypatch):
    """One test, as each new worker takes long to start."""
    on_loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    http = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **on_loopback, **http)
    with cluster, Client(cluster) as client:
        values, columns = waits(200_000), sensors(16, 400)
        lazy = dask.array.from_array(values, 10_000).map_blocks(
            lambda block: (time.sleep(0.02), block)[1], dtype=float
        )
        killed = kill_a_worker_once(client, lambda worker: len(worker.has_what) > 1)
        fit, local = ss.fit(lazy, **CHI2), ss.fit(values, **CHI2)
        assert killed
        assert fit.notes == local.notes
        pd.testing.assert_frame_equal(fit.summary(), local.summary(), rtol=1e-4)

        client.wait_for_workers(2)
        killed = kill_a_worker_once(client, lambda worker: worker.has_what and worker.processing)
        groups = ss.fit_groups(columns, **CHI2, client=client)
        assert killed
        pd.testing.assert_frame_equal(groups.table, ss.fit_groups(columns, **CHI2).table)

        law = ss.Superstatistics(ss.local.Exponential(), ss.mixing.ChiSquare(4, 1.0))
        series = {"a": ss.simulate(law, 1500, T=30)[0], "short": [1.0, 2.0]}
        tables = [
            ss.fit_series(series, **CHI2, dynamics="jumps", client=each).table
            for each in (client, None)
        ]
        pd.testing.assert_frame_equal(*tables)
        assert tables[0].loc["a", "has_time_scale"]
        assert tables[0].loc["short", "reason"]

        pd.DataFrame(columns).melt().to_csv(path := tmp_path / "long.csv", index=False)
        words = f"fit {path} --local exponential --families chi2 --by variable --json --scheduler"
        result = CliRunner().invoke(app, [*words.split(), cluster.scheduler_address])
        found = {one["label"]: one["families"] for one in json.loads(result.stdout)["groups"]}
        for label, q in groups.table["q"].items():
            assert found[label]["chi2"]["q"]["median"] == pytest.approx(q)
