"""How rank 0 leads the other ranks through `report(..., collective=True)`.

It has a connection of its own, so that it works with any backend, or none, and never gets between
the task's own collectives.
"""

import json
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path

SaveFunction = Callable[[Path], object]
Address = tuple[str, int] | str
_CHUNK_BYTES = 8 << 20


def meeting_place(environment: Mapping[str, str]) -> tuple[Address, bytes]:
    """The address and the key with which a trial's ranks connect.

    The agent hands out ports in pairs, and the run's id is known only to its ranks.
    """
    address = (environment["MASTER_ADDR"], int(environment["MASTER_PORT"]) + 1)
    return address, environment["TORCHELASTIC_RUN_ID"].encode()


class Leader:
    """Rank 0's end: tells the other ranks when to save, and whether to stop."""

    def __init__(self, address: Address, key: bytes, followers: int) -> None:
        with Listener(address, backlog=followers, authkey=key) as listener:
            self._followers = [listener.accept() for _ in range(followers)]

    def together(self, save: SaveFunction) -> SaveFunction:
        """A `save` that also has every follower save into the folder."""

        def save_on_every_rank(folder: Path) -> None:
            self._tell({"save": str(folder)})
            save(folder)
            for follower in self._followers:
                _take_files(follower, folder)

        return save_on_every_rank

    def dismiss(self, stop: bool) -> None:
        """Ends the followers' report."""
        self._tell({"stop": stop})

    def _tell(self, order: dict[str, object]) -> None:
        for follower in self._followers:
            follower.send_bytes(json.dumps(order).encode())


class Follower:
    """The end of any other rank."""

    def __init__(self, address: Address, key: bytes) -> None:
        while True:
            try:
                self._leader = Client(address, authkey=key)
                return
            except ConnectionRefusedError:
                time.sleep(0.01)  # rank 0 hasn't reached its first report

    def follow(self, save: SaveFunction | None) -> bool:
        """Does as rank 0 does in this report. True if the trial stops here."""
        while "save" in (order := json.loads(_receive(self._leader))):
            if save and os.path.isdir(order["save"]):
                save(Path(order["save"]))
            elif save:  # rank 0 is on another disk
                with tempfile.TemporaryDirectory() as folder:
                    save(Path(folder))
                    _give_files(self._leader, Path(folder))
            self._leader.send_bytes(b"")
        return bool(order["stop"])


def _give_files(connection: Connection, folder: Path) -> None:
    """Each file as its name, its chunks and an empty message."""
    for path in filter(Path.is_file, folder.rglob("*")):
        connection.send_bytes(os.fsencode(path.relative_to(folder)))
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                connection.send_bytes(chunk)
        connection.send_bytes(b"")


def _take_files(connection: Connection, folder: Path) -> None:
    while name := _receive(connection):
        path = folder / os.fsdecode(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            while chunk := _receive(connection):
                file.write(chunk)


def _receive(connection: Connection) -> bytes:
    try:
        return connection.recv_bytes()
    except EOFError:
        raise ConnectionError("Connection closed by another rank in a collective report") from None
