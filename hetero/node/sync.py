"""On a node that doesn't see the project or the sweep's folder: copies of them, kept in step.

The driver's disk is the hub. An attempt fetches its job folder before it starts, sends checkpoints
and logs while it runs, and sends all the rest before its end is reported.
"""

import asyncio
import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import uuid
from dataclasses import replace
from pathlib import Path

from hetero.node.environments import for_trainer
from hetero.node.transfer import BATCH_BYTES, Listing, RemoteDisk, Stamp, copy
from hetero.record.checkpoints import Checkpoints
from hetero.record.code.snapshot import Snapshot
from hetero.record.files import log_file
from hetero.worker.messages import RankSpec
from hetero.worker.script.script_state import Program
from hetero.worker.shared_files.write_log import WRITE_LOG

SEND_SECONDS = 1.0
_LAST_TRIES = 4
_CHECKPOINT = re.compile(r"(^|/)checkpoints/\.?trial\d+-step")
_RESULT_FILE = re.compile(r"(^|/)\.+trial\d+-returned\.json")
_HERE = RemoteDisk()
_UNSENT = Stamp(0, 0, 0)


def has_project(program: Program) -> bool:
    return os.path.exists(program.script or program.cwd)


class NodeSync:
    """Keeps one node's copies of the code, and of its attempts' job folders.

    `shared` says whether this node sees `sweep` itself.
    """

    def __init__(self, driver_disk: RemoteDisk, sweep: str, shared: bool, name: str) -> None:
        self._driver_disk = driver_disk
        self._scratch = _scratch()
        self._sweep = sweep
        self._shared = shared
        self._strays = Path(sweep, "nodes", name.replace("/", "-"))
        self._programs: dict[Snapshot, tuple[Snapshot, Snapshot]] = {}
        # The folders that stand in for missing ones, each with the files that need no sending.
        self._stand_ins: dict[Path, Listing] = {}
        self._jobs: dict[str, JobSync] = {}
        self._lock = asyncio.Lock()

    async def arrive(self, spec: RankSpec) -> RankSpec:
        """Fetches what the rank needs, and gives its spec with this node's paths."""
        program = await self._program(spec.program)
        context = spec.context
        environment = spec.environment
        if not self._shared:
            run = _run_of(spec.name)
            if run not in self._jobs:
                self._jobs[run] = JobSync(self._driver_disk, self._scratch, self._sweep, spec)
            sync = self._jobs[run]
            await sync.fetched
            checkpoint = context.checkpoint and sync.own.path(context.step)
            context = replace(context, folder=sync.own.job_folder, checkpoint=checkpoint)
            spec = replace(spec, sweep_folder=str(sync.root), write_log=self._scratch / WRITE_LOG)
        if spec.alone:
            environment = {**environment, **for_trainer(context, program, {})}
        return replace(spec, program=program, context=context, environment=environment)

    async def send_checkpoints(self, name: str) -> None:
        sync = self._jobs.get(_run_of(name))
        if sync:
            await sync.send()

    def abandon(self, name: str) -> None:
        """Sends no more of an attempt that the driver has given up. Its trial may run elsewhere."""
        sync = self._jobs.get(_run_of(name))
        if sync:
            sync.abandoned = True

    async def leave(self, spec: RankSpec) -> None:
        """Notes that a rank is gone. The attempt's last one here sends what they all have left."""
        sync = self._jobs.get(_run_of(spec.name))
        if sync:
            sync.ranks -= 1
            if sync.ranks:
                return
            await self._jobs.pop(_run_of(spec.name)).close()
        async with self._lock:
            for folder, known in self._stand_ins.items():
                found = await _HERE.listing(str(folder))
                new = {n: s for n, s in _changed(found, known).items() if "__pycache__" not in n}
                torn = await copy((_HERE, folder), (self._driver_disk, self._strays), new)
                known.update({name: new[name] for name in new.keys() - torn})

    async def _program(self, program: Program) -> Program:
        async with self._lock:
            if program.snapshot not in self._programs:
                self._programs[program.snapshot] = await self._fetch_code(program)
        snapshot, moved = self._programs[program.snapshot]

        def here(path: str) -> str:
            return moved.copy_of(path) or path

        cwd = here(program.cwd)
        if not os.path.isdir(cwd):
            if not moved.copy_of(program.cwd):
                cwd = str(self._scratch / "cwd")
                self._stand_ins.setdefault(Path(cwd), {})
            os.makedirs(cwd, exist_ok=True)
        return replace(
            program,
            snapshot=snapshot,
            cwd=cwd,
            task_cwd=program.task_cwd and here(program.task_cwd),
            script=program.script and here(program.script),
            sys_path=tuple(map(here, program.sys_path)),
        )

    async def _fetch_code(self, program: Program) -> tuple[Snapshot, Snapshot]:
        """The snapshot as this node has it, and the folders that stand in for missing ones."""
        roots = []
        moved = []
        for original, frozen in program.snapshot.roots:
            main = Snapshot(((original, frozen),)).copy_of(program.script or program.cwd)
            present = has_project(program) if main else os.path.isdir(original)
            local = self._scratch / f"code{len(self._programs)}" / Path(frozen).name
            if present and self._shared:
                roots.append((original, frozen))
                continue
            local.mkdir(parents=True, exist_ok=True)
            if main and not present:
                await copy(
                    (self._driver_disk, original),
                    (_HERE, local),
                    await self._driver_disk.project(original),
                )
            await copy(
                (self._driver_disk, frozen), (_HERE, local), await self._driver_disk.listing(frozen)
            )
            roots.append((original if present else str(local), str(local)))
            if not present:
                moved.append((original, str(local)))
                self._stand_ins[local] = await _HERE.listing(str(local))
        return Snapshot(tuple(roots)), Snapshot(tuple(moved))


class JobSync:
    """One attempt's job folder on this node. `root` stands in for the sweep's folder."""

    def __init__(self, driver_disk: RemoteDisk, scratch: Path, sweep: str, spec: RankSpec) -> None:
        context = spec.context
        self.ranks = 1 if spec.alone else context.local_world_size
        self.root = scratch / f"trial{context.trial}"
        self._driver_disk = driver_disk
        self._base = os.path.commonpath([sweep, context.folder])
        self._job = os.path.relpath(context.folder, self._base)
        self.own = Checkpoints(Path(os.path.normpath(self.root / self._job)), context.trial)
        self._theirs = Checkpoints(context.folder, context.trial)
        self._leads = context.rank == 0
        self.abandoned = False
        # Only ever appended to, also by other ranks, so they are neither fetched nor replaced.
        app = re.escape(Path(spec.program.script or "stdout").stem)
        self._log = re.compile(rf"(^|/)(stdout(\.rank\d+)?|{app})\.log$")
        self._known: Listing = {}
        self._steps: set[int] = set()
        self._lock = asyncio.Lock()
        self._closing = asyncio.Event()
        self.fetched = asyncio.ensure_future(self._fetch(context.step, spec.rules.best))
        self._sending = asyncio.ensure_future(self._keep_sending())

    async def send(self, last: bool = False) -> None:
        async with self._lock:
            if self.abandoned:
                return
            if not self.own.job_folder.is_dir():
                raise FileNotFoundError(f"{self.own.job_folder} was removed")
            if self._leads:
                await self._send_checkpoints()
            await self._send_files(last)

    async def close(self) -> None:
        self._closing.set()
        try:
            await self._sending
            for _ in range(_LAST_TRIES - 1):
                with contextlib.suppress(OSError):
                    return await self.send(last=True)
                await asyncio.sleep(SEND_SECONDS)
            await self.send(last=True)
        finally:
            await _HERE.clear(str(self.root))

    async def _fetch(self, step: int, best: tuple[int, float] | None) -> None:
        await _HERE.clear(str(self.root))
        self.own.job_folder.mkdir(parents=True)
        found: Listing = await self._driver_disk.listing(self._base, self._job)
        wanted = os.path.relpath(self._theirs.path(step), self._base)
        best_too = os.path.relpath(self._theirs.path(best[0]), self._base) if best else wanted
        files = {
            name: stamp
            for name, stamp in found.items()
            if f"{name}/".startswith((f"{wanted}/", f"{best_too}/"))
            or not (_CHECKPOINT.search(name) or self._log.search(name))
        }
        torn = await copy((self._driver_disk, self._base), (_HERE, self.root), files)
        if step and (wanted not in files or any(map(_CHECKPOINT.search, torn))):
            raise FileNotFoundError(f"the checkpoint of step {step} is gone")
        # An empty folder holds the place of each other checkpoint, until the rank drops it.
        for name in found:
            if os.path.dirname(name) == os.path.dirname(wanted) and _CHECKPOINT.search(name):
                (self.root / name).mkdir(parents=True, exist_ok=True)
        self._known = await self._plain_files()
        self._steps = set(self.own.steps())

    async def _keep_sending(self) -> None:
        await self.fetched
        while not self._closing.is_set():
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._closing.wait(), SEND_SECONDS)
            # Whatever fails now is sent again, and the last try reports its error.
            with contextlib.suppress(OSError):
                if not self._closing.is_set():
                    await self.send()

    async def _send_checkpoints(self) -> None:
        steps = set(self.own.steps())
        if not steps or steps == self._steps:
            return
        # Linked first, because the rank may drop a checkpoint while it is on its way.
        pinned = Checkpoints(self.root.with_name(f"pinned-{uuid.uuid4().hex}"), self.own.trial)
        try:
            for step in steps - self._steps:
                await asyncio.to_thread(pinned.adopt, self.own, step)
            if not steps <= set(self.own.steps()):
                raise FileNotFoundError("a checkpoint was dropped while it was linked")
            for step in sorted(steps - self._steps, reverse=True):
                arriving = str(self._theirs.path(step).with_suffix(".arriving"))
                files = await _HERE.listing(str(pinned.path(step)))
                await self._driver_disk.clear(arriving)
                source = (_HERE, pinned.path(step))
                torn = await copy(source, (self._driver_disk, arriving), files)
                if torn:
                    raise OSError(f"{torn.pop()} in the checkpoint of step {step} can't be read")
                await self._driver_disk.commit(self._theirs, step, arriving)
                self._steps.add(step)
        finally:
            await asyncio.to_thread(shutil.rmtree, pinned.job_folder, True)
        await self._driver_disk.mirror(self._theirs, sorted(steps))
        self._steps = steps

    async def _send_files(self, last: bool) -> None:
        found = await self._plain_files()
        changed = _changed(found, self._known)
        tails = {}
        for name in filter(self._log.search, changed):
            sent = self._known.get(name, _UNSENT).size
            tails[name] = sent if sent <= changed[name].size else 0
        # A large file may still be growing. A result file says that all else has arrived.
        files = {}
        for name in sorted(changed, key=lambda name: bool(_RESULT_FILE.search(name))):
            must_wait = changed[name].size > BATCH_BYTES or _RESULT_FILE.search(name)
            if last or name in tails or not must_wait:
                files[name] = changed[name]
        torn = await copy((_HERE, self.root), (self._driver_disk, self._base), files, tails)
        self._known.update({name: files[name] for name in files.keys() - torn})
        if last and torn:
            with log_file(self.own.job_folder, 0).open("a") as log:
                print(f"hetero: these can't be read, and stay behind: {sorted(torn)}", file=log)
            await self._send_files(last=False)
        gone = list(self._known.keys() - found.keys())
        if last and gone:
            await self._driver_disk.remove(self._base, gone)

    async def _plain_files(self) -> Listing:
        found: Listing = await _HERE.listing(str(self.root))
        return {name: stamp for name, stamp in found.items() if not _CHECKPOINT.search(name)}


def _scratch() -> Path:
    """A folder that is removed once this process has ended, however it ends.

    Ray kills a worker's children, so a grandchild waits for the pipe to close.
    """
    on_disk = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)  # /tmp may be memory
    folder = tempfile.mkdtemp(prefix="hetero-copies-", dir="/var/tmp" if on_disk else None)
    closed, _ = os.pipe()
    janitor = 'exec 3<&0; (read -r _ <&3; sleep 1; rm -rf "$0") &'
    subprocess.run(["sh", "-c", janitor, folder], stdin=closed, start_new_session=True, check=True)
    os.close(closed)
    return Path(folder)


def _run_of(rank_name: str) -> str:
    """What the names of all ranks of one attempt begin with."""
    return rank_name.partition("/")[0]


def _changed(found: Listing, known: Listing) -> Listing:
    return {name: stamp for name, stamp in found.items() if known.get(name) != stamp}
