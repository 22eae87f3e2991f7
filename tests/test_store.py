import numpy as np
import pytest
import xarray as xr
from support import ROOT, made_up_draws

import superstat as ss


@pytest.fixture
def draws():
    rng = np.random.default_rng(0)
    names = ["z", "a/b", "a.b", "chain", "β", "z_dim_0"]
    sites = {name: rng.normal(size=(2, 20, 3)) for name in names}
    return made_up_draws(**sites, count=rng.poisson(3, (2, 20)), flag=rng.random((2, 20)) < 0.5)


def test_draws_come_back_whole_whatever_their_sites_are_called(draws, tmp_path):
    ss.save(draws, tmp_path / "draws.nc")
    loaded = ss.load(tmp_path / "draws.nc")
    assert list(loaded) == list(draws)
    for name in draws:
        np.testing.assert_array_equal(loaded[name], draws[name], strict=True)
    np.testing.assert_array_equal(loaded.stats["diverging"], draws.stats["diverging"], strict=True)
    assert repr(loaded) == repr(draws)


def test_a_file_of_format_1_opens():
    loaded = ss.load(ROOT / "tests/data/draws_format_1.nc")
    assert (loaded.sampler, loaded.seed, loaded.warmup) == ("hmc", 7, 100)
    assert loaded["u"].shape == loaded.stats["accept_prob"].shape == (2, 20)
    beta, u = loaded["beta"], loaded["u"]
    log_density = (
        3.5 * np.log(beta) + np.log(u) - (5 + u) * beta + np.log(5**2.5 / (0.75 * np.pi**0.5))
    )
    np.testing.assert_allclose(loaded.stats["log_density"], log_density)


def test_a_failed_save_leaves_the_old_file(draws, tmp_path, monkeypatch):
    def fail_midway(tree, path, **options):
        path.write_bytes(b"half")
        raise OSError("disk full")

    path = tmp_path / "draws.nc"
    path.write_bytes(b"old")
    monkeypatch.setattr(xr.DataTree, "to_netcdf", fail_midway)
    with pytest.raises(OSError, match="disk full"):
        ss.save(draws, path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_other_files_are_refused_with_the_reason(tmp_path):
    path = tmp_path / "other.nc"
    path.write_text("1,2,3")
    with pytest.raises(ss.InputError, match="cannot be read as netCDF"):
        ss.load(path)
    xr.Dataset().to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ss.InputError, match="did not write it"):
        ss.load(path)
    future = {"superstat_format": 99, "superstat_version": "9.0"}
    xr.Dataset(attrs=future).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ss.InputError, match="Upgrade"):
        ss.load(path)
