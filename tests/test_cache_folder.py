"""The command line's cache of compiled programs, when it is damaged or open to others."""

import os
import sys
import warnings
import zlib

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache
from limits import files_up_to

from superstat.analysis import workers
from superstat.cli.cache import keep_compiled_programs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It sets the folder as Linux does.")

SETTINGS = (
    "jax_compilation_cache_dir",
    "jax_compilation_cache_max_size",
    "jax_persistent_cache_min_compile_time_secs",
)


@pytest.fixture
def folder(tmp_path, monkeypatch, recwarn):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    before = {name: getattr(jax.config, name) for name in SETTINGS}
    jax.config.update("jax_compilation_cache_dir", None)
    compilation_cache.reset_cache()
    yield tmp_path / "superstat/compiled"
    for name, value in before.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()
    assert not [one for one in recwarn if "cache" in str(one.message)]


def compile_anew(factor=2):
    assert jax.jit(lambda x: factor * x)(1) == factor


def is_read_from_the_cache(factor=2):
    events = []

    def listener(event, **_):
        events.append(event)

    jax.monitoring.register_event_listener(listener)
    compile_anew(factor)
    jax.monitoring.unregister_event_listener(listener)
    return "/jax/compilation_cache/cache_hits" in events


@pytest.mark.parametrize(
    "damage",
    [
        lambda old: old[: len(old) // 2],
        lambda old: b"",
        lambda old: bytes([old[0] ^ 1]) + old[1:],
        lambda old: zlib.compress(b"no program"),
    ],
    ids=["truncated", "empty", "flipped", "foreign"],
)
def test_a_damaged_entry_is_replaced_in_silence(folder, damage):
    keep_compiled_programs()
    compile_anew()
    [entry] = folder.glob("jit__lambda*-cache")
    compile_anew(3)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [is_read_from_the_cache(factor) for factor in (2, 2, 3)] == [False, True, True]


def test_an_entry_left_by_a_killed_run_does_not_stop_others_being_kept(folder):
    keep_compiled_programs()
    (folder / "half-cache").write_bytes(b"half")
    compile_anew()
    compile_anew()
    assert is_read_from_the_cache()


def test_a_full_disk_is_no_error_and_does_no_lasting_harm(folder):
    keep_compiled_programs()
    with files_up_to(100):
        compile_anew()
    assert [is_read_from_the_cache(3) for _ in range(2)] == [False, True]


def test_other_warnings_are_still_shown(folder, recwarn):
    keep_compiled_programs()
    warnings.warn("Something else", stacklevel=1)
    assert recwarn.pop().message.args == ("Something else",)


def test_a_worker_replaces_a_damaged_entry(folder, capfd):
    parent = os.getpid()

    def task(item):
        if os.getpid() == parent:
            return True
        jax.jit(lambda x: 2 * x)(1)
        [entry] = folder.glob("jit__lambda*-cache")
        entry.write_bytes(b"")
        jax.jit(lambda x: 2 * x)(1)
        return entry.stat().st_size > 0

    keep_compiled_programs()
    assert all(workers.on_cores(task, range(3), 2, lambda _: None))
    assert list(folder.glob("*-cache"))
    assert capfd.readouterr().err == ""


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
def test_a_folder_that_others_can_write_to_is_not_used(folder, expose, capsys):
    folder.parent.mkdir(0o700)
    folder.mkdir(0o700)
    expose(folder)
    keep_compiled_programs()
    assert jax.config.jax_compilation_cache_dir is None
    assert "others can write to" in capsys.readouterr().err


def test_another_users_folder_is_not_used(folder, monkeypatch, capsys):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    keep_compiled_programs()
    assert jax.config.jax_compilation_cache_dir is None
    assert "belongs to another user" in capsys.readouterr().err


def test_a_new_folder_is_private_whatever_the_umask(folder):
    before = os.umask(0)
    keep_compiled_programs()
    os.umask(before)
    assert jax.config.jax_compilation_cache_dir == str(folder)


def test_workers_do_not_inherit_a_folder_that_was_refused(folder, tmp_path, monkeypatch):
    tmp_path.chmod(0o777)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    keep_compiled_programs()
    workers.on_cores(lambda _: int(jax.jit(lambda x: 2 * x)(1)), range(3), 2, lambda _: None)
    assert not list(tmp_path.iterdir())
