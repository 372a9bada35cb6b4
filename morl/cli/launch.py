"""Start a job's processes on this machine, and set up each process."""

import ctypes
import os
import signal
import subprocess
import sys
import time

from morl.errors import MorlError
from morl.train import local

LINUX = sys.platform == "linux"
PR_SET_PDEATHSIG = 1
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
# After one process fails, how long the others have to say why before they are killed.
GRACE_SECONDS = 3


def is_launcher(processes: int | None) -> bool:
    """Whether this process should start the job's processes, and not be one of them."""
    started = os.environ.get("WORLD_SIZE")
    if processes and started and int(started) != processes:
        raise MorlError(f"--processes is {processes}, but the launcher started {started}")
    return not started and (processes or 1) > 1


def launch(processes: int, words: list[str]) -> int:
    """Run `morl WORDS` as one job of several processes, and return its exit status."""
    cores = len(os.sched_getaffinity(0)) if LINUX else os.cpu_count() or 1
    shared = {"OMP_NUM_THREADS": str(max(1, cores // processes)), "GLOO_SOCKET_IFNAME": "lo" if LINUX else "lo0"}
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "morl", *words],
            env={**shared, **os.environ, **place},
            preexec_fn=_die_with_parent if LINUX else None,
        )
        for place in local.environments(processes)
    ]

    def forward(number: int, _: object) -> None:
        for worker in workers:
            worker.send_signal(number)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, forward)
    while None in (statuses := [worker.poll() for worker in workers]) and not any(statuses):
        time.sleep(0.1)
    for worker in workers:
        try:
            worker.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            worker.kill()
            worker.wait()
    status = next(filter(None, statuses), 0)
    if status == -signal.SIGKILL:
        raise MemoryError
    return 128 - status if status < 0 else status


def _die_with_parent() -> None:
    """An orphan would go on training, and hold the run's lock against the job that resumes it."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def reuse_memory() -> None:
    """Have glibc keep freed blocks. Otherwise each large tensor is mapped afresh, and zeroed a page at a time."""
    if LINUX and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
