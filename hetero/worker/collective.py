"""How rank 0 leads the other ranks through `report(..., collective=True)`.

It has a connection of its own, so that it works with any backend, or none, and never gets between
the task's own collectives.
"""

import json
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path

SaveFunction = Callable[[Path], object]


def _meeting_place(environment: Mapping[str, str]) -> tuple[tuple[str, int], bytes]:
    """The agent hands out ports in pairs, and the run's id is known only to its ranks."""
    address = (environment["MASTER_ADDR"], int(environment["MASTER_PORT"]) + 1)
    return address, environment["TORCHELASTIC_RUN_ID"].encode()


class Leader:
    def __init__(self, environment: Mapping[str, str], followers: int) -> None:
        address, key = _meeting_place(environment)
        with Listener(address, backlog=followers, authkey=key) as listener:
            self._followers = [listener.accept() for _ in range(followers)]

    def together(self, save: SaveFunction) -> SaveFunction:
        def save_on_every_rank(folder: Path) -> None:
            self._tell({"save": str(folder)})
            save(folder)
            for follower in self._followers:
                _hear(follower)

        return save_on_every_rank

    def dismiss(self, stop: bool) -> None:
        self._tell({"stop": stop})

    def _tell(self, order: dict[str, object]) -> None:
        for follower in self._followers:
            follower.send_bytes(json.dumps(order).encode())


class Follower:
    def __init__(self, environment: Mapping[str, str]) -> None:
        address, key = _meeting_place(environment)
        while True:
            try:
                self._leader = Client(address, authkey=key)
                return
            except ConnectionRefusedError:
                time.sleep(0.01)  # rank 0 hasn't reached its first report

    def follow(self, save: SaveFunction | None) -> bool:
        """Does as rank 0 does in this report. True if the trial stops here."""
        while "save" in (order := json.loads(_hear(self._leader))):
            if save:
                folder = Path(order["save"])
                folder.mkdir(parents=True, exist_ok=True)
                save(folder)
            self._leader.send_bytes(b"saved")
        return bool(order["stop"])


def _hear(connection: Connection) -> bytes:
    try:
        return connection.recv_bytes()
    except EOFError:
        raise ConnectionError("Connection closed by another rank in a collective report") from None
