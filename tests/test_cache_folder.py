"""Compiled programs kept on disk: found again, never stale, and not trusted where others write."""

import os
import sys

import jax
import numpy as np
import pytest
from limits import files_up_to

from superstat import cache_folder, compiling

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It sets the folder as Linux does.")

X = np.arange(3, dtype=np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv(cache_folder.SETTING)
    return tmp_path / "superstat/compiled"


@pytest.fixture
def run(compilations):
    """The result of a function of two arrays, and whether it had to be compiled."""

    def run(function=lambda a, b: 2 * a):
        compilations.clear()
        lowered = jax.jit(lambda a, b: function(a, b), keep_unused=True).lower(X, X)
        found = compiling.executable(compiling.Lowering(lowered, None), jax.devices()[0])
        return found.program.result()(X, -X).tolist(), bool(compilations)

    return run


def test_a_program_is_found_again_and_no_other_is_taken_for_it(folder, run):
    assert [run(), run()] == [([0, 2, 4], True), ([0, 2, 4], False)]
    assert run(lambda a, b: 2 * b) == ([0, -2, -4], True)
    for last in (1, 2):
        table = np.append(np.zeros(100_000, np.float32), np.float32(last))
        assert run(lambda a, b, table=table: (a[:, None] * table)[:, -1])[0] == [0, last, 2 * last]
    assert not jax.config.jax_compilation_cache_dir


def test_a_program_that_calls_back_into_python_is_not_kept(folder, run):
    for factor in (2, 3):
        shape = jax.ShapeDtypeStruct(X.shape, X.dtype)
        found, _ = run(lambda a, b, k=factor, s=shape: jax.pure_callback(lambda x: k * x, s, a))
        assert found == [0, factor, 2 * factor]
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    "damage",
    [lambda old: old[: len(old) // 2], lambda old: b"", lambda old: old[:-9] + b"x" + old[-8:]],
    ids=["truncated", "empty", "changed"],
)
def test_a_damaged_entry_is_replaced_in_silence(folder, run, damage, recwarn):
    run()
    [entry] = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [run(), run()] == [([0, 2, 4], True), ([0, 2, 4], False)]
    assert not recwarn.list


def test_a_full_disk_is_no_error_and_leaves_nothing(folder, run):
    with files_up_to(100):
        assert run() == ([0, 2, 4], True)
    assert not list(folder.iterdir())


def test_the_oldest_entries_make_room_and_other_files_stay(folder, run, monkeypatch):
    run()
    [old] = folder.iterdir()
    os.utime(old, (0, 0))
    monkeypatch.setattr(cache_folder, "MOST_BYTES", 1.5 * old.stat().st_size)
    (notes := folder / "notes.txt").write_bytes(bytes(10**6))
    run(lambda a, b: 3 * a)
    assert (old.exists(), notes.exists(), len(list(folder.iterdir()))) == (False, True, 2)


def test_it_can_be_turned_off(folder, run, monkeypatch):
    monkeypatch.setenv(cache_folder.SETTING, "off")
    assert [run()[1], run()[1], folder.parent.exists()] == [True, True, False]


def link_to_a_shared_folder(folder):
    shared = folder.rename(folder.parents[1] / "shared")
    shared.chmod(0o1777)
    folder.symlink_to(shared)


@pytest.mark.parametrize(
    "expose",
    [
        lambda folder: folder.chmod(0o777),
        lambda folder: folder.chmod(0o770),
        lambda folder: folder.parent.chmod(0o777),
        link_to_a_shared_folder,
    ],
    ids=["all", "group", "parent", "link"],
)
def test_a_folder_that_others_can_write_to_is_not_used(folder, run, expose):
    folder.parent.mkdir(0o700)
    folder.mkdir(0o700)
    expose(folder)
    with pytest.warns(UserWarning, match="others can write"):
        run()
    assert not list(folder.iterdir())


def test_an_entry_that_others_could_have_written_is_not_used(folder, run):
    run()
    [entry] = folder.iterdir()
    entry.chmod(0o666)
    assert run()[1]


def test_another_users_folder_is_not_used(folder, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.warns(UserWarning, match="another user's"):
        assert cache_folder.find() is None


def test_a_new_folder_is_private_whatever_the_umask(folder):
    before = os.umask(0)
    found = cache_folder.find()
    os.umask(before)
    assert found == folder
