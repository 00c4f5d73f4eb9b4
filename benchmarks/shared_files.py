"""What the guard of shared files adds to a task's reads and writes of small files."""

import statistics

from benchmarks.stage import stage

FILES = 5000
EPOCHS = 5
APP = f"""
import ctypes
libc = ctypes.CDLL(None)

def read_in_python(path):
    with open(path, "rb") as file:
        file.read()

def read_in_c(path):
    descriptor = libc.open(path.encode(), os.O_RDONLY)
    os.read(descriptor, 4096)
    os.close(descriptor)

def write_one_file(path):
    Path("status.json").write_text(path)

def task(cfg):
    paths = [str(HERE / "data" / str(number)) for number in range({FILES})]
    work = {{read_in_python: paths, read_in_c: paths, write_one_file: paths[:200]}}
    for _ in range({EPOCHS}):
        for use, some in work.items():
            began = time.perf_counter()
            for path in some:
                use(path)
            note(use.__name__, seconds=(time.perf_counter() - began) / len(some))
    return 0
"""
USES = ("read_in_python", "read_in_c", "write_one_file")


def main() -> None:
    with stage({"cpu": 1}) as cluster:
        for way in ("plain run", "filter", "audit hook"):
            project = cluster.project().app(APP, slots=1)
            (project.path / "data").mkdir()
            for number in range(FILES):
                (project.path / "data" / str(number)).write_bytes(bytes(4096))
            if way == "plain run":
                project.command(project.python, "app.py").expect(0)
            else:
                project.env["HETERO_SECCOMP"] = "1" if way == "filter" else "0"
                project.run("x=1").expect(0)
            for use in USES:
                seconds = statistics.median(note["seconds"] for note in project.notes(use))
                print(f"  {way}, {use}: {seconds * 1e6:.0f} microseconds a file")
