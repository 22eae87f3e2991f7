"""What the CPU's programs are rewritten into computes the same as what was traced."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from superstat import compiling
from superstat.mcmc.devices import Placement
from superstat.mcmc.driver import Driver
from superstat.mcmc.xla import logarithms, lowering
from superstat.mcmc.xla.rewriting import hoist_invariants, rewritten

pytestmark = pytest.mark.usefixtures("float64")
EDGES = [0.0, -0.0, -1.0, -2.0, 1.0, np.inf, -np.inf, np.nan, 2.3e-308, 1.7e308]


def compiled(function, *arrays):
    found = lowering.lower(function, arrays, heavily_used=True)
    return found.lowered.as_text(), compiling.executable(found, None).program.result()(*arrays)


@pytest.mark.parametrize(
    ("ours", "exact"), [(logarithms.log, np.log), (logarithms.log1p, np.log1p)]
)
def test_logarithms_are_right_to_the_last_bits_and_at_the_edges(ours, exact):
    rng = np.random.default_rng(0)
    sizes = np.exp(rng.uniform(-700, 700, 20_000))
    near = rng.normal(size=20_000) * 10 ** rng.uniform(-17, 0, 20_000)
    x = np.concatenate([sizes, -sizes, near, 1 + near, abs(near) - 1, EDGES])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(jax.jit(ours)(x), exact(x), rtol=3 * np.finfo(float).eps)


def test_logarithms_are_swapped_inside_loops_but_not_where_they_undo_an_exponential():
    def function(x):
        summed = lax.fori_loop(0, 2, lambda _, total: total + jnp.log1p(x * x + total), 0 * x)
        return summed, jnp.log(jnp.exp(x))

    x = np.linspace(-900, 5, 300)
    text, (summed, undone) = compiled(function, x)
    assert "log_plus_one" not in text
    first = np.log1p(x * x)
    np.testing.assert_allclose(summed, first + np.log1p(x * x + first), rtol=1e-14)
    np.testing.assert_array_equal(undone, jax.jit(function)(x)[1])


def nested_loops(data, start, count):
    def inner(_, x):
        return x + jnp.sum(jnp.sin(data)[:, None] * jnp.ones(3), axis=0) * jnp.cos(x)

    return lax.fori_loop(0, count, lambda _, x: lax.fori_loop(0, count, inner, 0.5 * x), start)


@pytest.mark.parametrize("count", [0, 3])
def test_work_on_constants_leaves_nested_loops(count):
    arrays = np.arange(5.0), np.array([0.1, 0.2, 0.3]), np.int32(count)
    traced = rewritten(jax.make_jaxpr(nested_loops)(*arrays), hoist_invariants)
    outermost = {equation.primitive.name for equation in traced.eqns}
    assert {"sin", "reduce_sum"} <= outermost
    assert "cos" not in outermost
    np.testing.assert_allclose(
        compiled(nested_loops, *arrays)[1], nested_loops(*arrays), rtol=1e-13
    )


@pytest.mark.parametrize(
    ("function", "one_kernel"),
    [(lambda x: jnp.concatenate([jnp.exp(x), x[::2]]), True), (jnp.sort, False)],
)
def test_only_plain_programs_become_one_kernel(function, one_kernel):
    x = np.random.default_rng(0).normal(size=1000)
    text, result = compiled(function, x)
    assert ("xla_cpu_small_call" in text) == one_kernel
    np.testing.assert_allclose(result, function(x), rtol=1e-14)


@pytest.mark.parametrize("threads_allowed", [False, True])
def test_a_large_kernel_is_made_whole_or_else_in_the_usual_way(threads_allowed, monkeypatch):
    if threads_allowed:  # On several cores, XLA then fails to link the kernel.
        monkeypatch.setattr(lowering, "_THREAD_PASS", "none")
    x = np.linspace(0, 1, 2**18)
    program = lowering.lower(lambda x: jnp.exp(jnp.sin(x)), [x], True).finish()
    assert threads_allowed or "xla_cpu_small_call" in program.as_text()
    np.testing.assert_allclose(program(x), np.exp(np.sin(x)), rtol=1e-14)


def test_a_kernel_may_have_an_operand_that_xla_finds_it_does_not_need():
    def function(x, unneeded, count):
        return lax.fori_loop(0, count, lambda _, x: jnp.sin(x) + jnp.sum(0 * unneeded * count), x)

    x = np.linspace(0, 1, 300)
    text, result = compiled(function, x, np.arange(3), np.int32(2))
    assert "xla_cpu_small_call" in text
    np.testing.assert_allclose(result, np.sin(np.sin(x)), rtol=1e-14)


def test_turning_the_tuning_off_gives_other_code_and_the_same_numbers(monkeypatch):
    def function(_, data, start, count):
        return jnp.log1p((start + nested_loops(data, start[:3], count).sum()) ** 2)

    arrays = np.arange(5.0), np.linspace(0, 1, 300), np.int32(3)
    driver = Driver(Placement((jax.devices("cpu")[0],), chains=4), (), 1.0, lambda *_: None)
    programs = {}
    for setting in ("on", "off"):  # Through the cache, which must keep the two apart.
        monkeypatch.setenv("SUPERSTAT_XLA_TUNING", setting)
        programs[setting] = driver.compile(function, None, *arrays).ready()
    assert "log-plus-one" not in programs["on"].as_text()
    assert "log-plus-one" in programs["off"].as_text()
    np.testing.assert_allclose(programs["on"](*arrays), programs["off"](*arrays), rtol=1e-13)
