"""Forked children do not deadlock, and errors reach the parent of a process pool."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, people, quick
from threadpoolctl import threadpool_info, threadpool_limits

import densefit
from densefit.model.swaps import SwapSequence
from densefit.support.thread_pool import open_thread_pool

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


def in_child(work):
    """What `work` returns in a forked child."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe()
    child = context.Process(target=lambda: sender.send(work()))
    child.start()
    try:
        assert receiver.poll(60), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@contextmanager
def paused_thread(work):
    """Run `work(pause)` in a thread, and keep it in `pause` for the length of the block."""
    has_paused, may_go_on = threading.Event(), threading.Event()

    def pause():
        if threading.current_thread() is thread:
            has_paused.set()
            may_go_on.wait()

    thread = threading.Thread(target=work, args=(pause,))
    thread.start()
    try:
        assert has_paused.wait(60)
        yield may_go_on
    finally:
        may_go_on.set()
        thread.join()


@needs_fork
def test_children_of_a_busy_server_all_answer():
    model, rows, is_done = quick(people(), backend="numpy"), people(3), threading.Event()
    expected = model.predict_proba(rows)

    def serve():
        while not is_done.is_set():
            model.predict(rows)

    (server := threading.Thread(target=serve)).start()
    try:
        for _ in range(30):
            np.testing.assert_array_equal(in_child(lambda: model.predict_proba(rows)), expected)
    finally:
        is_done.set()
        server.join()


def test_reading_other_threads_stacks_survives_garbage_collection():
    script = """
import gc, os, threading, time
from densefit.support.forks import _packages_in_other_threads
def small_frames(depth):
    return small_frames(depth - 1) if depth else time.sleep(0.0005)
def large_frames(depth, a=1, b=2, c=3):
    return large_frames(depth - 1) if depth else time.sleep(0.0005)
def keep_overwriting_the_stack():
    while True:
        small_frames(30), large_frames(30)
threading.Thread(target=keep_overwriting_the_stack, daemon=True).start()
# Collections are now frequent, and each one lets the other thread run.
gc.callbacks.append(lambda *_: time.sleep(0.001))
gc.set_threshold(10)
for _ in range(200):
    time.sleep(0.001)
    assert _packages_in_other_threads() == set()
os._exit(not gc.isenabled())
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@needs_fork
def test_a_fork_during_a_cached_property(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(60, 8))
    model, is_new = quick(rows, rows[:, 0] > 0, backend="numpy"), SwapSequence.is_new.func
    expected = model.explain(rows[:1]).effects

    def explain(pause):
        monkeypatch.setattr(SwapSequence.is_new, "func", lambda swaps: pause() or is_new(swaps))
        model.explain(rows[:1])

    with paused_thread(explain):
        found = in_child(lambda: model.explain(rows[:1]).effects)
    np.testing.assert_array_equal(found, expected)


@needs_fork
def test_a_fork_waits_for_an_import_that_training_has_begun(monkeypatch):
    Path("slow_module.py").write_text("import sys\nsys.pause_here()\nANSWER = 42\n")
    monkeypatch.syspath_prepend(Path.cwd())

    def train(pause):
        monkeypatch.setattr(sys, "pause_here", pause, raising=False)
        quick(*blobs(), backend="numpy", callbacks=[lambda *_: not __import__("slow_module")])

    with paused_thread(train) as may_go_on:
        threading.Timer(0.3, may_go_on.set).start()
        assert in_child(lambda: __import__("slow_module").ANSWER) == 42


@needs_fork
def test_a_fork_waits_for_the_kernel_that_is_being_compiled():
    from numba.core.compiler_lock import global_compiler_lock

    from densefit.engines.fused.compiler import entry_point

    def compile_slowly(pause):
        with global_compiler_lock:
            pause()

    with paused_thread(compile_slowly) as may_go_on:
        threading.Timer(0.3, may_go_on.set).start()
        assert in_child(lambda: entry_point(lambda: 42)()) == 42


@needs_fork
def test_a_child_gets_back_the_blas_threads_that_another_thread_s_team_held():
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    def hold(pause):
        with open_thread_pool(1):
            pause()

    def count_in_and_after_a_team():
        with open_thread_pool(1):
            inside = counts()
        return inside, counts()

    count_in_and_after_a_team()  # This loads every BLAS library.
    with threadpool_limits(2, "blas"):
        before = counts()
        with paused_thread(hold):
            assert in_child(count_in_and_after_a_team) == ({1}, before)


@needs_fork
def test_a_child_can_use_pytorch_after_its_parent_has(torch):
    script = """
import os, signal, torch
from densefit.support.torch_limits import torch_limits
def work():
    with torch_limits(2):
        torch.ones(2_000_000).exp().sum()
work()
if not os.fork():
    signal.alarm(60)
    work()
    os._exit(0)
os._exit(bool(os.wait()[1]))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_exported_exception_survives_pickling():
    model = quick(*blobs(), backend="numpy")
    arguments = {"UnreachableError": ("why", model), "Interrupted": (model, signal.SIGTERM)}
    exported = {name: getattr(densefit, name) for name in densefit.__all__}
    errors = [
        kind(*arguments.get(name, ("why",)))
        for name, kind in exported.items()
        if isinstance(kind, type) and issubclass(kind, BaseException)
    ]
    assert len(errors) >= 5
    for error in errors:
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), copy.args) == (type(error), error.args)
        assert vars(copy).keys() == vars(error).keys()
        assert getattr(copy, "signal_number", None) == getattr(error, "signal_number", None)
        if hasattr(error, "model"):
            assert copy.model.predict(blobs()[0]).tolist() == model.predict(blobs()[0]).tolist()
