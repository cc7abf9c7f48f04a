"""Starts or connects to a Ray cluster, and divides its CPUs and GPUs among the workers."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any

from cot_readout.errors import ReadoutError, build_missing_extra_error
from cot_readout.execution.ray_executor import RayExecutor

_QUIET_OPTIONS: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
# Ray reads these environment variables on import. They disable usage statistics and make it listen on loopback only.
LOCAL_ONLY_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def open_ray_executor(worker_count: int | None, address: str | None, use_gpus: bool) -> Iterator[RayExecutor]:
    """Connect to Ray and yield an executor. If the caller has already initialized Ray, it is used and left running.

    Args:
        worker_count: The value of `--workers`. None means one worker per GPU, or else one per node.
        address: The value of `--ray`. None starts a Ray instance on this machine.
        use_gpus: Whether every worker gets a GPU, if the cluster has any.

    Raises:
        ReadoutError: Ray is not installed, can't be reached, or has too few CPUs or GPUs for `worker_count`.
    """
    if address is None:
        os.environ.update(LOCAL_ONLY_ENVIRONMENT)
    try:
        import ray
    except ImportError:
        if sys.version_info >= (3, 15):
            raise ReadoutError(
                "`--workers` and `--ray` need Ray, which has no build for Python 3.15. Omit these options, or install "
                "cot-readout with its `ray` extra on Python 3.14."
            ) from None
        raise build_missing_extra_error("`--workers` or `--ray`", "ray") from None
    owns_connection = not ray.is_initialized()
    if owns_connection:
        try:
            if address:
                ray.init(address, **_QUIET_OPTIONS)
            else:
                _start_local_ray()
        except (OSError, ValueError) as error:
            raise ReadoutError(f"Can't reach Ray at {address or 'this machine'}: {error}") from None
    try:
        node_resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        yield allocate_worker_resources(node_resources, worker_count, use_gpus)
    finally:
        if owns_connection:
            ray.shutdown()


def _start_local_ray() -> None:
    """Start Ray on loopback, without its dashboard process. This function is the only use of Ray's private API.

    Even with the dashboard and usage statistics disabled, Ray starts a dashboard process, which queries the metadata
    addresses of cloud providers. No setting prevents those queries, and actors don't need the process.
    """
    import ray
    from ray._private.node import Node

    start_dashboard = Node.start_api_server
    Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign, unused-ignore]
    try:
        ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", **_QUIET_OPTIONS)
    finally:
        Node.start_api_server = start_dashboard  # type: ignore[method-assign, unused-ignore]


def allocate_worker_resources(
    node_resources: list[dict[str, float]], worker_count: int | None, use_gpus: bool
) -> RayExecutor:
    """Return an executor whose workers get one GPU each, or else an equal share of the smallest node's CPUs."""
    gpu_count = int(sum(node.get("GPU", 0) for node in node_resources)) if use_gpus else 0
    usable_nodes = [node for node in node_resources if node.get("CPU") and (node.get("GPU") or not gpu_count)]
    cpu_counts = [int(node["CPU"]) for node in usable_nodes]
    worker_count = worker_count or gpu_count or len(usable_nodes)
    max_worker_count = gpu_count or sum(cpu_counts)
    if not usable_nodes or worker_count > max_worker_count:
        capacity = f"{max_worker_count} {'GPUs' if gpu_count else 'cores'}"
        raise ReadoutError(f"Ray has {capacity}, too few for {worker_count} workers. Lower `--workers`.")
    if gpu_count:
        return RayExecutor(worker_count, cpus_per_worker=1, gpus_per_worker=1)
    workers_per_node = ceil(worker_count / len(usable_nodes))
    return RayExecutor(worker_count, cpus_per_worker=max(1, min(cpu_counts) // workers_per_node), gpus_per_worker=0)
