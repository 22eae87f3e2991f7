"""The limits of a container, from mock files of control groups."""

import os

import pytest

from superstat import machine
from superstat.fitting import workers
from superstat.mcmc.devices import available_cores
from superstat.sampling.memory import allowed_bytes

GIB = 2**30
V1 = "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n1:name=systemd:/other\n0::/\n"


@pytest.fixture
def container(tmp_path, monkeypatch):
    """On a host with 64 cores and 256 GiB."""
    sizes, sysconf = {"SC_PAGE_SIZE": GIB, "SC_PHYS_PAGES": 256}, os.sysconf
    monkeypatch.setattr(os, "sysconf", lambda name: sizes.get(name) or sysconf(name))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "self")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n".replace("\n\n", "\n"))

    return write


def version_1(quota, size):
    limits = {"cpu/cpu.cfs_quota_us": quota, "memory/memory.limit_in_bytes": size}
    return {"self": V1, "cpu/cpu.cfs_period_us": 100000} | limits


LIMITS = {
    "not Linux": ({}, 64, 256),
    "v2": ({"self": "0::/", "cpu.max": "250000 100000", "memory.max": 4 * GIB}, 3, 4),
    "v2, none": ({"self": "0::/", "cpu.max": "max 100000", "memory.max": "max"}, 64, 256),
    "v2, a step of a batch job": (
        {
            "self": "0::/job:7/step",
            "job:7/cpu.max": "800000 100000",
            "job:7/memory.max": 8 * GIB,
            "job:7/step/cpu.max": "max 100000",
            "job:7/step/memory.max": 16 * GIB,
            "other/memory.max": GIB,
        },
        8,
        8,
    ),
    "v1": (version_1(50000, 2 * GIB), 1, 2),
    "v1, none": (version_1(-1, 2**63 - 4096), 64, 256),
    "v1, nested": ({"self": V1, "memory/docker/a/memory.limit_in_bytes": GIB}, 64, 1),
    "beyond the host": (version_1(10**7, 512 * GIB), 64, 256),
}


@pytest.mark.parametrize(("files", "cores", "gib"), LIMITS.values(), ids=LIMITS)
def test_the_tightest_limit_holds_and_the_sampler_keeps_to_it(container, files, cores, gib):
    container(files)
    assert (machine.cores(), machine.memory()) == (cores, gib * GIB)
    assert (available_cores(), allowed_bytes.__wrapped__()) == (cores, gib * GIB // 2)


@pytest.mark.parametrize(
    ("quota", "gib", "asked", "others"),
    [
        (-1, 256, None, [31]),
        (400000, 256, None, [3]),
        (-1, 4, None, [3]),
        (-1, 1, None, []),
        (-1, 1, 3, [2]),
    ],
)
def test_workers_fit_the_cores_and_the_memory(container, monkeypatch, quota, gib, asked, others):
    container(version_1(quota, gib * GIB))
    started = []
    monkeypatch.setattr(workers, "_WORTH_A_PROCESS", 1e-12)
    monkeypatch.setattr(workers, "_with_processes", lambda *args: started.append(args[2]) or [])
    workers.on_cores(abs, range(100), asked, lambda _: None)
    assert started == others
