"""A Dask cluster and torchrun's ranks as real processes, on the loopback address alone."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

BIN, HOST = Path(sys.executable).parent, "127.0.0.1"


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def dask_cluster(folder, workers, wrapper=lambda number: []):
    """The scheduler's address and the workers' processes, once they have all joined."""
    from distributed import Client

    quiet = "--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"
    address = f"tcp://{HOST}:{(port := free_port())}"
    with ExitStack() as stack:

        def start(*command):
            process = stack.enter_context(
                subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        start(BIN / "dask", "scheduler", "--port", str(port), *quiet)
        worker = BIN / "dask", "worker", address, "--nthreads", "1", "--no-nanny", *quiet
        processes = [
            start(*wrapper(n), *worker, "--local-directory", folder) for n in range(workers)
        ]
        with Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=60)
        yield address, processes


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def torchrun(ranks, *arguments):
    """The JSON of an rcnn command."""
    # On port 0 torchrun takes a free one itself. One that we chose might be taken meanwhile.
    launch = f"--nproc-per-node={ranks}", "--rdzv-backend=c10d", f"--rdzv-endpoint={HOST}:0"
    command = [
        BIN / "torchrun",
        *launch,
        f"--local-addr={HOST}",
        "-m",
        "rcnn_cli",
        *arguments,
        "--json",
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        list(map(str, command)), env=os.environ | loopback, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
