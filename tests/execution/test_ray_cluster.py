"""Ray setup and resource allocation. No test in this file starts Ray."""

import inspect
import sys
from types import SimpleNamespace

import pytest

import cot_readout
from cot_readout import ReadoutError
from cot_readout.execution import ray_cluster
from cot_readout.execution.ray_cluster import LOCAL_ONLY_ENVIRONMENT, allocate_worker_resources
from cot_readout.execution.ray_executor import RayExecutor

CPU_NODES = [{"CPU": 8}, {"CPU": 16}]
GPU_NODES = [{"CPU": 4}, {"CPU": 8, "GPU": 2}]


@pytest.mark.parametrize(
    ("python_version", "expected_message"), [((3, 14), "`ray` extra"), ((3, 15), "no build for Python 3.15")]
)
def test_missing_ray_is_reported_with_its_cause(checkpoint, monkeypatch, python_version, expected_message):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr(ray_cluster, "sys", SimpleNamespace(version_info=python_version))
    with pytest.raises(ReadoutError, match=expected_message):
        cot_readout.audit(checkpoint, n=2, workers=2, progress=False)


def test_private_ray_api_that_disables_the_dashboard_still_exists(monkeypatch):
    for name, value in LOCAL_ONLY_ENVIRONMENT.items():  # Ray reads them on import, and later tests reuse the module.
        monkeypatch.setenv(name, value)
    ray = pytest.importorskip("ray")
    from ray._private.node import Node

    assert "self.start_api_server(" in inspect.getsource(Node.start_head_processes)
    assert '"_node_ip_address"' in inspect.getsource(ray.init)


@pytest.mark.parametrize(
    ("nodes", "worker_count", "use_gpus", "expected"),
    [
        (CPU_NODES, None, True, RayExecutor(worker_count=2, cpus_per_worker=8, gpus_per_worker=0)),
        (CPU_NODES, 3, True, RayExecutor(worker_count=3, cpus_per_worker=4, gpus_per_worker=0)),
        (GPU_NODES, None, True, RayExecutor(worker_count=2, cpus_per_worker=1, gpus_per_worker=1)),
        (GPU_NODES, None, False, RayExecutor(worker_count=2, cpus_per_worker=4, gpus_per_worker=0)),
    ],
)
def test_resources_are_divided_among_workers(nodes, worker_count, use_gpus, expected):
    assert allocate_worker_resources(nodes, worker_count, use_gpus) == expected


@pytest.mark.parametrize(("nodes", "expected_message"), [(CPU_NODES, "24 cores"), (GPU_NODES, "2 GPUs")])
def test_more_workers_than_resources_is_rejected(nodes, expected_message):
    with pytest.raises(ReadoutError, match=expected_message):
        allocate_worker_resources(nodes, worker_count=25, use_gpus=True)
