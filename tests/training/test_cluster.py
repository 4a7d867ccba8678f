"""Clusters that have no workers yet, and tables that are kept on disk."""

import pytest
from distributed import LocalCluster
from helpers import churners, notices, quick, same_weights

import densefit
from densefit.data import sampling
from densefit.training import workers

SETTINGS = {"target": "left", "epochs": 1, "backend": "numpy", "threads": 1}


@pytest.fixture
def cluster():
    options = {"threads_per_worker": 1, "processes": False, "dashboard_address": None}
    with LocalCluster(n_workers=0, protocol="tcp", host="127.0.0.1", **options) as empty:
        yield empty


def test_an_adaptive_cluster_trains_a_table_on_disk(cluster, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 500)
    cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1000)
    rows, address = churners(1500), cluster.scheduler_address
    remote = quick(rows, folds=3, cluster=address, **SETTINGS)
    assert cluster.scheduler.n_tasks >= 3
    assert same_weights(remote, quick(rows, folds=3, **SETTINGS))
    assert not same_weights(remote, quick(rows, folds=3, in_memory=True, **SETTINGS))


def test_a_run_without_folds_trains_here(cluster):
    _, said = notices(quick, churners(300), folds=1, cluster=cluster.scheduler_address, **SETTINGS)
    assert any("trains here" in notice for notice in said)


def test_a_cluster_that_never_gets_a_worker_is_refused(cluster, monkeypatch):
    monkeypatch.setattr(workers, "_WORKER_SECONDS", 0.01)
    with pytest.raises(densefit.DensefitError, match="has no workers"):
        quick(churners(300), folds=2, cluster=cluster.scheduler_address, **SETTINGS)
