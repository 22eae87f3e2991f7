"""The one cache of compiled code: in memory, and in a private folder for later processes."""

import hashlib
import os
import platform
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial, wraps
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import jax
import numpy as np

from superstat import cache_folder

# On the CPU a program takes hundreds of memory maps, and Linux ends a process at 65,530 of them.
_MOST_KEPT = 160

Kept = TypeVar("Kept")
Facts = TypeVar("Facts")

_kept: OrderedDict[Hashable, object] = OrderedDict()
_lock = threading.Lock()


def remembered(key: Hashable, make: Callable[[], Kept]) -> Kept:
    """What was last made for this key. What was used longest ago is dropped."""
    key = key, is_tuned()
    with _lock:
        if key in _kept:
            _kept.move_to_end(key)
            return _kept[key]  # type: ignore[return-value]
    made = make()
    with _lock:
        _kept[key] = made
        while len(_kept) > _MOST_KEPT:
            _kept.popitem(last=False)
    return made


def forget_all() -> None:
    with _lock:
        _kept.clear()


def is_x64() -> bool:
    return bool(jax.dtypes.canonicalize_dtype(float) == np.float64)


@cache
def cpu() -> jax.Device:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS=cuda leaves it out.
        return inline_cpu()


@cache
def inline_cpu() -> jax.Device:
    """Unknown to JAX's settings. It works in the caller's thread, which suits short programs."""
    from jaxlib.xla_client import make_cpu_client

    return make_cpu_client(asynchronous=False).local_devices()[0]  # type: ignore[attr-defined]


@contextmanager
def float64_on_cpu() -> Iterator[None]:
    """For fits and filters, whose work comes in pieces far too small for an accelerator."""
    with jax.enable_x64(True), jax.default_device(cpu()):
        yield


def is_tuned() -> bool:
    """Whether `mcmc.xla.lower` may rewrite programs for speed."""
    return os.environ.get("SUPERSTAT_XLA_TUNING", "").strip().lower() != "off"


def compiled(function: Callable[..., Kept]) -> Callable[..., Kept]:
    """Like `jax.jit`, for positional pytrees, within the bound on the programs that are kept."""

    @wraps(function)
    def run(*arguments: object) -> Kept:
        leaves, tree = jax.tree.flatten(arguments)
        key = function, tree, tuple(map(np.shape, leaves)), is_x64()
        # JAX's caches hold a function weakly, so dropping this one frees its code.
        return remembered(key, lambda: jax.jit(wraps(function)(partial(function))))(*arguments)

    return run


class Executable(NamedTuple, Generic[Facts]):
    """A program that may still be compiling, and what its tracing found."""

    program: Future[jax.stages.Compiled]
    facts: Facts


class Lowering(NamedTuple, Generic[Facts]):
    """Attributes:
    lowered: With `keep_unused`, so that its text shows which argument is which.
    finish: Compiles it in any thread, where `options` alone will not do.
    """

    lowered: jax.stages.Lowered
    facts: Facts
    options: Mapping[str, object] = {}
    finish: Callable[[], jax.stages.Compiled] | None = None


def executable(lowering: Lowering[Facts], device: jax.Device | None) -> Executable[Facts]:
    """From the folder if it has this very program. Else XLA works on it while Python goes on.

    `device` is the one that runs it, or None where several do.
    """
    name = None
    if device is not None and cache_folder.find():
        text = lowering.lowered.as_text()
        # A callback is an address in this process. The text must hold every constant, but newer
        # versions of JAX pass large ones as hidden arguments, and would store them too.
        if not any(mark in text for mark in ("callback", "elided", "jax.const")):
            trees = lowering.lowered.in_tree, lowering.lowered.out_tree
            name = _digest(text, lowering.options, *trees, device=device)
    if device and name and (found := _load(name, device, lowering.lowered)):
        return found._replace(facts=lowering.facts)
    return _compile(lowering, name, with_facts=False)


def named_executable(
    description: str, lower: Callable[[], Lowering[Facts]], device: jax.Device
) -> Executable[Facts]:
    """For a program made only of this package's code, so that finding it needs no tracing."""

    def make() -> Executable[Facts]:
        if not cache_folder.find():
            return _compile(lower(), None, with_facts=True)
        name = _digest(description, _own_code(), is_x64(), device=device)
        return _load(name, device, None) or _compile(lower(), name, with_facts=True)

    return remembered((description, device, is_x64()), make)


def stored(
    function: Callable[..., Kept],
    options: Mapping[str, object] | None = None,
    lower: Callable[[Callable, tuple], Lowering[None]] | None = None,
) -> Callable[..., Kept]:
    """Like `jax.jit`, and kept in the folder too. It takes arrays in this package's own pytrees.

    `lower` takes the function and examples of its arguments, and replaces JAX's way and `options`.
    """
    jitted = jax.jit(function)

    @wraps(function)
    def run(*arguments: object) -> Kept:
        leaves, tree = jax.tree.flatten(arguments)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return jitted(*arguments)
        kinds = tuple((kind.shape, kind.dtype) for kind in map(jax.typeof, leaves))
        device = _default_device()

        def lowering() -> Lowering[None]:
            examples = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(*kind) for kind in kinds])
            if lower:
                return lower(function, examples)
            return Lowering(jax.jit(partial(function)).lower(*examples), None, options or {})

        def find() -> Executable[None]:
            name = f"{function.__module__}.{function.__qualname__} {tree} {kinds} {options}"
            return named_executable(name, lowering, device)

        key = function, tree, kinds, device, is_x64()
        return remembered(key, find).program.result()(*arguments)

    return run


def _default_device() -> jax.Device:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def _compile(lowering: Lowering[Facts], name: str | None, with_facts: bool) -> Executable[Facts]:
    def finish() -> jax.stages.Compiled:
        own = partial(lowering.lowered.compile, dict(lowering.options) or None)  # type: ignore[arg-type]
        program = (lowering.finish or own)()
        if name:
            cache_folder.write(name, partial(_packed, program, lowering.facts, with_facts))
        return program

    background = ThreadPoolExecutor(1)
    program = background.submit(finish)
    background.shutdown(wait=False)
    return Executable(program, lowering.facts)


def _packed(program: jax.stages.Compiled, facts: object, with_facts: bool) -> object:
    from jax.experimental.serialize_executable import serialize

    code, *trees = serialize(program)
    return (code, trees, facts) if with_facts else (code, None, None)


def _load(name: str, device: jax.Device, lowered: jax.stages.Lowered | None) -> Executable | None:
    from jax.experimental.serialize_executable import deserialize_and_load

    if (entry := cache_folder.read(name)) is None:
        return None
    code, trees, facts = entry
    inputs, outputs = (lowered.in_tree, lowered.out_tree) if lowered else trees
    program = Future[jax.stages.Compiled]()
    try:
        program.set_result(deserialize_and_load(code, inputs, outputs, device.client, [device]))
    except jax.errors.JaxRuntimeError:  # XLA refuses code that this processor cannot run.
        return None
    return Executable(program, facts)


def _digest(*parts: object, device: jax.Device) -> str:
    settings = jax.config.jax_default_matmul_precision, jax.config.jax_default_prng_impl  # type: ignore[attr-defined]
    described = (
        *parts,
        is_tuned(),
        _libraries(),
        settings,
        device,
        device.device_kind,
        _processor(),
    )
    return hashlib.sha256("\0".join(map(str, described)).encode()).hexdigest()


@cache
def _libraries() -> str:
    import jaxlib
    import numpyro

    versions = (library.__version__ for library in (jax, jaxlib, np, numpyro))
    return f"{list(versions)} {sys.version} {os.environ.get('XLA_FLAGS')}"


@cache
def _processor() -> str:
    """Machines that share a home folder may lack each other's instructions."""
    instructions = np.show_config(mode="dicts")["SIMD Extensions"]
    return f"{platform.system()} {platform.machine()} {instructions}"


@cache
def _own_code() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
