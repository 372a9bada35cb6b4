"""Where the processes of a job on one machine meet. The launcher uses this, so it imports no torch."""

import socket


def environments(processes: int) -> list[dict[str, str]]:
    """What torchrun would set for each process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    job |= {"WORLD_SIZE": str(processes), "LOCAL_WORLD_SIZE": str(processes)}
    return [job | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(processes)]
