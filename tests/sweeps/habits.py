"""Ordinary scripts' habits. Each is the body of app.py, or a project's files by name.

A task calls `seen` with what it sees. A driver calls `drew` with each value that differs from run
to run, and `after` with what it has at the end.
"""

RIG = """
import json, os, sys
import hydra

VERSION = {"version_base": "1.3"} if hydra.__version__.startswith("1.3.") else {}
main = hydra.main(config_path=None, **VERSION)

def _note(kind, value):
    with open(os.environ["NOTES"], "a") as file:
        file.write(json.dumps([kind, value], default=str) + "\\n")

def seen(returned, *values):
    _note("seen", [returned, *values])
    return returned

def drew(*values):
    _note("drew", list(map(str, values)))

def after(*values):
    _note("after", values)
"""

STAGE = "from rig import *\n@main\ndef run(cfg): return seen({} * cfg.x, __name__)\n"

HABITS = {
    "two mains with one name": {
        "stages/__init__.py": "",
        "stages/prepare.py": STAGE.format(0).replace("return seen", "return print"),
        "stages/train.py": STAGE.format(10),
        "app.py": """
            from stages import prepare, train
            typed, sys.argv = sys.argv, ["app.py", "+x=0"]
            prepare.run()
            sys.argv = typed
            train.run()
        """,
    },
    "one main, run plainly and then as a sweep": """
        @main
        def task(cfg): return PHASE == "sweep" and seen(cfg.x, PHASE, MODEL)
        typed, sys.argv, PHASE, MODEL = sys.argv, ["app.py", "+x=0"], "smoke", "tiny"
        task()
        sys.argv, PHASE, MODEL = typed, "sweep", "large"
        task()
    """,
    "a sweep for each data set": """
        class Data:
            def __init__(self, size): self.size = lambda: size
        @main
        def task(cfg): return seen(cfg.x * DATA.size())
        for size in (10, 100):
            DATA = Data(size)
            sys.argv.append(f"hydra.sweep.dir={os.environ['NOTES']}-{size}")
            task()
            sys.argv.pop()
    """,
    "tasks from a factory": """
        def make(scale):
            return main(lambda cfg: seen(cfg.x * scale()))
        for size in (10, 100):
            sys.argv.append(f"hydra.sweep.dir={os.environ['NOTES']}-{size}")
            make(lambda size=size: size)()
            sys.argv.pop()
    """,
    "a loop that skips what is done": """
        @main
        def task(cfg): return seen(cfg.x * size)
        for size in (10, 100):
            folder = f"{os.environ['NOTES']}-{size}"
            if not os.path.exists(f"{folder}.done"):
                sys.argv.append(f"hydra.sweep.dir={folder}")
                task()
                sys.argv.pop()
                open(f"{folder}.done", "w").close()
    """,
    "an earlier stage leaves its result in variables": {
        "shared.py": "STATS = {}\nclass Limits:\n    most = 0\n",
        "app.py": """
            from shared import STATS, Limits
            @main
            def prepare(cfg):
                global WORDS
                STATS["mean"], Limits.most, WORDS = 5, 7, ["a", "b"]
            @main
            def train(cfg): return seen(cfg.x + STATS["mean"], Limits.most, WORDS)
            typed, sys.argv = sys.argv, ["app.py"]
            prepare()
            sys.argv = typed
            train()
        """,
    },
    "the clock and chance at the top": {
        "names.py": "import uuid\nRUN = uuid.uuid4().hex\n",
        "app.py": """
            import argparse, datetime, random, time, numpy
            from names import RUN
            STAMP, SEED, DATA = datetime.datetime.now(), random.getrandbits(60), numpy.random.rand(3)
            CLASSES = list({f"class{n}" for n in range(20)})
            ARGS = argparse.Namespace(began=time.time_ns())
            os.environ["GROUP"] = f"group-{time.time_ns()}"
            def values():
                return STAMP, SEED, DATA, " ".join(CLASSES), RUN, ARGS.began, os.environ["GROUP"]
            def start():
                own = random.getrandbits(60)
                main(lambda cfg: seen(cfg.x, *map(str, (*values(), own))))()
                drew(*values(), own)
            start()
        """,
    },
    "chance in defaults, slots, partials and configs": """
        import dataclasses, functools, random
        from omegaconf import OmegaConf
        @dataclasses.dataclass(slots=True)
        class Split:
            seed: int
        def fold(seed=random.getrandbits(60)): return seed
        SPLIT, OTHER = Split(random.getrandbits(60)), functools.partial(fold, random.getrandbits(60))
        EXTRA = OmegaConf.create({"seed": random.getrandbits(60)})
        def values(): return SPLIT.seed, fold(), OTHER(), EXTRA.seed
        main(lambda cfg: seen(cfg.x, *map(str, values())))()
        drew(*values())
    """,
    "the names of variables mean nothing": """
        import random, time, uuid, numpy, tempfile, logging, threading
        CONTEXT_LENGTH, LORA_RANK = 128, 8
        RUN = f"{time.time()}-{CONTEXT_LENGTH}-{LORA_RANK}"
        DEVICE_SPLIT = numpy.random.default_rng().permutation(CONTEXT_LENGTH)[:4].tolist()
        A, B = os.getpid(), tempfile.mkdtemp(dir=".")
        SETTINGS = {"a": os.getpid(), "id": uuid.uuid4().hex}
        LOG, LOCK = logging.getLogger(RUN), threading.Lock()
        def values(): return RUN, DEVICE_SPLIT, SETTINGS["id"]
        @main
        def task(cfg):
            with LOCK:
                LOG.info("in %s", B)
            return seen(cfg.x, A == SETTINGS["a"] == os.getpid(), *map(str, values()))
        task()
        drew(*values())
    """,
    "much is drawn from numpy, into a library's object": """
        import collections, numpy
        DATA = numpy.random.rand(10**6)
        FOLDS = collections.UserList(numpy.random.permutation(100).tolist())
        def values(): return DATA.sum(), FOLDS[:9]
        main(lambda cfg: seen(cfg.x, *map(str, values())))()
        drew(*values())
    """,
    "a thread that is stopped after the call": """
        import queue, threading
        INBOX = queue.Queue()
        WRITER = threading.Thread(target=INBOX.get)
        WRITER.start()
        main(lambda cfg: seen(cfg.x))()
        INBOX.put(None)
        after(WRITER.join())
    """,
    "it changes its folder, its environment and its arguments": {
        "work/data.txt": "inner",
        "data.txt": "outer",
        "app.py": """
            FIRST = open("data.txt").read()
            os.chdir("work")
            os.environ["FLAGS"] = os.environ.get("FLAGS", "") + " -x"
            FLAGS = os.environ["FLAGS"]
            sys.argv.append("+y=2")
            @main
            def task(cfg):
                here = os.path.basename(os.getcwd()), os.path.basename(hydra.utils.get_original_cwd())
                return seen(cfg.x * cfg.y, FIRST, open("data.txt").read(), here, FLAGS, os.environ["FLAGS"])
            task()
            after(os.path.basename(os.getcwd()), FLAGS)
        """,
    },
    "what depends on the process stays each trial's own": """
        import tempfile
        PID, RANK, SCRATCH = os.getpid(), int(os.environ.get("RANK", 0)), tempfile.TemporaryDirectory()
        THREADS = os.environ.get("OMP_NUM_THREADS")
        @main
        def task(cfg):
            own = THREADS == os.environ.get("OMP_NUM_THREADS")
            return seen(cfg.x, PID == os.getpid(), RANK, own, os.path.isdir(SCRATCH.name))
        task()
    """,
    "enums and dataclasses that are made on the spot": """
        import dataclasses, enum
        from hydra.core.config_store import ConfigStore
        from omegaconf import OmegaConf
        Left, Right = (enum.Enum("Choice", {"a": "a", "b": "b"}) for _ in range(2))
        class Named(enum.Enum):
            c = 1
        Inner = dataclasses.make_dataclass("Inner", [("n", int, 3)])
        @dataclasses.dataclass
        class Config:
            left: Left = Left.a
            right: Right = Right.b
            named: Named = Named.c
            inner: Inner = dataclasses.field(default_factory=Inner)
        ConfigStore.instance().store("config", Config)
        @hydra.main(config_path=None, config_name="config", **VERSION)
        def task(cfg):
            same = cfg.left is Left.a, cfg.right is Right.b, cfg.named is Named.c
            return seen(cfg.x, same, OmegaConf.get_type(cfg) is Config, type(OmegaConf.to_object(cfg.inner)) is Inner)
        task()
    """,
    "decorators, its own flags, a handler around the call, and an exit": """
        import argparse, functools
        parser = argparse.ArgumentParser()
        parser.add_argument("--scale", type=int, default=3)
        ARGS, sys.argv[1:] = parser.parse_known_args()
        def logged(function):
            @functools.wraps(function)
            def wrapper(cfg): return function(cfg) + 1
            return wrapper
        @main
        @logged
        def task(cfg): return seen(cfg.x * ARGS.scale + 1) - 1
        try:
            after(task())
        except Exception:
            after("failed")
        finally:
            after("closed")
        sys.exit(0)
    """,
    "a zipapp": {
        "helper.py": "SCALE = 4",
        "__main__.py": "import helper\nmain(lambda cfg: seen(cfg.x * helper.SCALE, __name__))()",
    },
}
