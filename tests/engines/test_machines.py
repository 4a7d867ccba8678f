"""Containers, busy cores, damaged caches and other processors."""

import errno
import os
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, blobs, churners, command, people, quick, same_weights, stripes, write
from threadpoolctl import threadpool_info

import densefit
from densefit.engines.fused import bins, compiler, operations, processor, resampling, step
from densefit.runs import train as run
from densefit.support import limits, thread_pool
from densefit.support.files import write_file
from densefit.training.ensemble import train_on_folds


def python(*arguments, **environment):
    line = [sys.executable, *arguments]
    result = subprocess.run(line, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_weights_do_not_depend_on_how_many_threads_turn_up(monkeypatch):
    models = []
    for cores in (1, 2, 6):
        monkeypatch.setattr(thread_pool, "usable_cores", lambda cores=cores: cores)
        models.append(densefit.train(*stripes(400, side=24), epochs=2, threads=6))
    assert same_weights(models[0], models[1])
    assert same_weights(models[0], models[2])


def test_a_run_ends_though_no_helper_ever_starts(monkeypatch):
    released = threading.Event()

    def busy_pool(*_arguments):
        pool = ThreadPoolExecutor(1)
        pool.submit(released.wait)
        return pool

    monkeypatch.setattr(thread_pool, "usable_cores", lambda: 4)
    monkeypatch.setattr(thread_pool, "ThreadPoolExecutor", busy_pool)
    quick(*blobs(), hidden=(512, 512), epochs=1, threads=4, callbacks=[lambda *_: released.set()])
    assert released.is_set()


def test_a_container_s_quota_limits_the_threads(monkeypatch):
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 64)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib takes this as it does a quota.
    assert thread_pool.usable_cores.__wrapped__() == 1


CGROUP_VERSIONS = {
    "0::": ("", "memory.max", "memory.current", "inactive_file", "max"),
    "4:cpu,memory:": (
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
        2**63 - 4096,
    ),
}


@pytest.mark.parametrize("version", CGROUP_VERSIONS)
@pytest.mark.parametrize("limited", ["", "slurm", "slurm/job_7", "slurm/job_7/step_0"])
@pytest.mark.parametrize("own", ["/slurm/job_7/step_0", "/docker/abc/slurm/job_7/step_0"])
def test_the_limit_of_any_enclosing_cgroup_bounds_the_memory(monkeypatch, version, limited, own):
    controller, limit, usage, cached, unlimited = CGROUP_VERSIONS[version]
    limit_by_group = dict.fromkeys(["", "slurm", "slurm/job_7", "slurm/job_7/step_0"], unlimited)
    for group, most in (limit_by_group | {limited: 300_000_000, "slurm/job_8": 1}).items():
        write(Path("groups", controller, group, limit), str(most))
        write(Path("groups", controller, group, usage), "200000000")
        write(Path("groups", controller, group, "memory.stat"), f"{cached} 100000000")
    write("own", "9:name=systemd:/slurm/job_8", version + own)
    monkeypatch.setattr(limits, "CONTROL_GROUPS", Path("groups"))
    monkeypatch.setattr(limits, "OWN_CONTROL_GROUPS", Path("own"))
    with pytest.raises(densefit.DensefitError, match=r"0\.2 GB is free"):
        quick(*blobs(), hidden=(4000, 4000), backend="numpy")


def test_overlapping_thread_pools_leave_blas_as_it_was():
    with thread_pool.open_thread_pool(1):
        pass
    before = [each["num_threads"] for each in threadpool_info()]
    first, second = thread_pool.open_thread_pool(2), thread_pool.open_thread_pool(2)
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None), second.__exit__(None, None, None)
    assert [each["num_threads"] for each in threadpool_info()] == before


def wide_rows():
    """Two threads divide a small first layer on so many inputs by its inputs, in other kernels."""
    return np.random.default_rng(0).random((400, 600), np.float32), np.arange(400) % 2


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        ((churners(),), {"time": 1, "folds": 2, "diversify": "hidden,activation"}),
        (stripes(), {"time": 0.2, "rotation": 5}),
        (stripes(), {"time": 0.2, "recipe": "plain"}),
        (wide_rows(), {"time": 0.2, "recipe": "plain", "hidden": (50,), "threads": 2}),
        ((read_only(blobs()[0]), blobs()[1]), {"time": 0.2, "features": "standard", "folds": 1}),
    ],
)
def test_nothing_compiles_inside_a_time_budget(monkeypatch, data, settings):
    entries = [step.run_steps, resampling._resample_blocks, bins.locate]
    compiler.compiled_apart.cache_clear()
    operations.operation_address.cache_clear()
    counts = []

    def count():
        counts.append(
            [compiler.compiled_apart.cache_info().misses, *(len(e.overloads) for e in entries)]
        )

    def counting(*arguments):
        count()
        return train_on_folds(*arguments)

    monkeypatch.setattr(run, "train_on_folds", counting)
    densefit.train(*data, **settings)
    count()
    assert counts[0] == counts[1]


def test_no_large_library_is_imported_on_a_short_budget_s_time():
    script = """
import sys, numpy, densefit
from densefit.runs import train as run

def noting(work, name):
    def noted(*arguments):
        loaded[name] = set(sys.modules)
        return work(*arguments)
    return noted

loaded = {}
run.Clock, run.conclude = noting(run.Clock, "start"), noting(run.conclude, "end")
images = numpy.random.default_rng(0).integers(256, size=(200, 8, 8), dtype="uint8")
densefit.train(images, numpy.arange(200) % 2, time=0.2)
print(*loaded["end"] - loaded["start"])
"""
    assert not {"pandas", "scipy.optimize", "sklearn"} & set(python("-c", script).split())


def test_a_small_table_needs_no_compiler():
    # A few labels are wrong, since a perfect score starts the search for a leak, which uses trees.
    script = (
        "import sys, densefit, helpers; people = helpers.people();"
        "people.loc[::12, 'size'] = 'large'; model = densefit.train(people);"
        "assert model.metrics['validation']['accuracy'] > 0.9, model.metrics;"
        "heavy = {'numba', 'sklearn', 'matplotlib'} & set(sys.modules); assert not heavy, heavy"
    )
    assert python("-c", script, PYTHONPATH=str(ROOT / "tests")) == ""


def test_without_numba_s_compiler_the_reference_trains(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert quick(*blobs()).config.backend == "numpy"
    with pytest.raises(densefit.DensefitError, match="NUMBA_DISABLE_JIT"):
        quick(*blobs(), backend="fused")


def test_a_damaged_or_full_cache_only_costs_a_compile():
    script = (
        "import logging, sys; logging.basicConfig(level='INFO', stream=sys.stdout);"
        "from densefit.engines.fused.activations import *; row_activation(Relu())"
    )
    cache = {"NUMBA_CACHE_DIR": str(Path("kernels").resolve())}
    assert "Compiling" in python("-c", script, **cache)
    (index,) = Path("kernels").rglob("*.nbi")
    index.write_bytes(b"")
    assert "Compiling" in python("-c", script, **cache)
    assert "Compiling" not in python("-c", script, **cache)
    assert "Compiling" in python(
        "-c", script, DENSEFIT_TEST_LANES="4" if processor.LANES > 4 else "8", **cache
    )
    index.unlink(), index.mkdir()
    assert "Compiling" in python("-c", script, **cache)


def doubled(number):
    return number + number


@pytest.mark.parametrize("harm", [Path.unlink, lambda index: index.write_bytes(b"")])
def test_a_lost_index_and_then_a_full_disk_never_load_other_code(monkeypatch, harm):
    def replace_on_full_disk(draft, target, replace=os.replace):
        if target.endswith(".nbc"):  # The small index still fits, but the code does not.
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(draft, target)

    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(Path("kernels").resolve()))
    assert compiler.entry_point(doubled)(1) == 2
    (index,) = Path("kernels").rglob("*.nbi")
    harm(index)
    with monkeypatch.context() as full:
        full.setattr(os, "replace", replace_on_full_disk)
        assert compiler.entry_point(doubled)(1.25) == 2.5
    assert compiler.entry_point(doubled)(1.25) == 2.5
    repaired = compiler.entry_point(doubled)
    assert repaired(1.25) == 2.5
    assert not repaired.stats.cache_misses


@pytest.mark.parametrize("lanes", sorted({4, 8, 16} - {processor.LANES}))
def test_every_other_width_matches_the_reference(lanes):
    files = (str(ROOT / f"tests/engines/test_{name}.py") for name in ("engines", "products"))
    steps = "(steps_match or whole_layer) and fused or chain_of_tiles"
    tests = [*files, "-k", f"{steps} or any_shape or kernels_fill"]
    report = python(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, DENSEFIT_TEST_LANES=str(lanes)
    )
    assert "246 passed" in report


@pytest.mark.parametrize("setting", [{"NUMBA_CPU_NAME": "generic"}, {"NUMBA_ENABLE_AVX": "0"}])
def test_the_instructions_are_those_of_numba_s_target(setting):
    script = "from densefit.engines.fused.processor import *; print(LANES, HAS_BFLOAT16)"
    assert python("-c", script, **setting).strip() == "4 False"


def test_a_file_that_a_scanner_holds_is_replaced_once_it_lets_go(monkeypatch):
    refusals, replace = [PermissionError()] * 2, Path.replace

    def held(draft, target):
        if refusals:
            raise refusals.pop()
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", held)
    write_file("checkpoint", "new")
    assert Path("checkpoint").read_text() == "new"


def test_many_classes_need_no_score_for_every_row_and_class():
    inputs, labels = blobs(12_000, columns=8)[0], np.arange(12_000) % 3000
    quick(*blobs())
    tracemalloc.start()
    densefit.train(inputs, labels, time=0.5).predict(inputs)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * len(inputs) * 3000


def test_help_shows_no_type_beside_a_flag():
    for arguments in ([], ["train"], ["predict"]):
        assert "<bool>" not in command(*arguments, "--help").stdout


def test_torch_takes_booleans_and_obeys_threads(torch):
    seen, before = [], torch.get_num_threads()
    inputs, labels = blobs()
    watch = [lambda *_: seen.append(torch.get_num_threads())]
    model = quick(
        inputs > 2, labels, backend="torch", features="standard", threads=1, callbacks=watch
    )
    assert model.evaluate(inputs > 2, labels).accuracy > 0.8
    assert (set(seen), torch.get_num_threads()) == ({1}, before)


def test_torch_centres_before_rounding_on_a_device_without_float64(torch, monkeypatch):
    monkeypatch.setattr("densefit.engines.torch_engine.TorchEngine.has_float64", False)
    inputs, labels = blobs()
    model = quick(inputs + 1e10, labels, backend="torch", features="standard")
    assert model.evaluate(inputs + 1e10, labels).accuracy > 0.9


def test_torch_s_lack_of_memory_is_one_line(torch):
    def fail(*_):
        raise torch.OutOfMemoryError

    with pytest.raises(densefit.DensefitError, match="device is out of memory"):
        quick(people(), backend="torch", callbacks=[fail])
