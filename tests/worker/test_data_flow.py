from dataclasses import replace

import pytest

from hetero.worker.script import origins
from hetero.worker.script.data_flow import SEEDING, DataFlow
from hetero.worker.script.origins import Place

IMPORTS = "import argparse, json, os, random, time, torch, uuid, numpy as np\n"
DRIVER = Place("desk", "/p/app.py", {"DATA": "a"})
RANK = replace(DRIVER, environment={"DATA": "a", "RANK": "b"})


def names(source, path=("X",), equal=frozenset()):
    flow = DataFlow({"__main__": (IMPORTS + source).encode()})
    return flow.reach(path, equal) | flow.reach([SEEDING], equal)


@pytest.mark.parametrize(
    ("source", "placed"),
    [
        ("X = time.time()", False),
        ("def draw(): return random.random()\nX = draw()", False),
        ("X = uuid.uuid4()\ndef task(cfg):\n    X = torch.cuda.device_count()", False),
        ("np.random.seed(0)\nX = json.load(open('a.json'))", False),
        ("LORA_RANK = CONTEXT = n_gpus = 8\nX = time.time(), LORA_RANK, CONTEXT, n_gpus", False),
        ("X, Y = time.time(), os.getpid()", False),
        ("X = os.environ['DATA'] + str(time.time())", False),
        ("X = {}\n@main\ndef task(cfg):\n    torch.manual_seed(os.getpid())\ntask()", False),
        ("X = 'cuda' if torch.cuda.is_available() else 'cpu'", True),
        ("X = 16\nif torch.cuda.is_available():\n    X = 64", True),
        ("R = int(os.environ['RANK'])\nX = R == 0", True),
        ("def env(name): return os.getenv(name)\nX = env('RANK')", True),
        ("try:\n  torch.cuda.init()\n  X = 1\nexcept Exception:\n  X = 0", True),
        ("def n():\n  if torch.cuda.is_available(): return 1\n  return 0\nX = n()", True),
        ("def pick(): return os.cpu_count()\nX = pick()", True),
        ("def setup():\n    global X\n    n = os.cpu_count()\n    X = n", True),
        ("from tempfile import TemporaryDirectory as T\nX = T().name", True),
        ("from accelerate import Accelerator\nA = Accelerator()\nX = A.num_processes", True),
        ("p.add_argument('--a-b', default=os.getenv('RANK'))\nX = p.parse_args().a_b", True),
        ("torch.manual_seed(os.environ['RANK'])\nX = torch.rand(1)", True),
        ("def start():\n    torch.manual_seed(os.getpid())\nstart()\nX = torch.rand(1)", True),
    ],
)
def test_a_variable_is_placed_if_it_is_computed_from_where_the_process_runs(source, placed):
    assert RANK.explains(names(source), DRIVER) == placed


def test_a_path_is_placed_only_where_the_project_lies_elsewhere():
    found = names("from pathlib import Path\nHERE = Path(__file__).parent\nX = HERE / 'data'")
    places = (RANK, replace(RANK, host="node"), replace(RANK, script="/tmp/app.py"))
    assert [place.explains(found, DRIVER) for place in places] == [False, False, True]


def test_a_variable_that_is_equal_passes_no_place_on():
    source = "N = torch.cuda.device_count()\nX = random.sample(range(99), N)"
    assert RANK.explains(names(source), DRIVER)
    assert not RANK.explains(names(source, equal={"N"}), DRIVER)


@pytest.mark.parametrize(
    "value", ["{'a': os.getpid(), 'b': time.time()}", "C(a=os.getpid(), b=time.time())"]
)
def test_each_field_has_its_own_origin(value):
    found = [names(f"X = {value}", ("X", field)) for field in "ab"]
    assert [RANK.explains(each, DRIVER) for each in found] == [True, False]
    assert [origins.is_fresh(each) for each in found] == [False, True]


@pytest.mark.parametrize(
    ("source", "fresh"),
    [
        ("X = np.random.default_rng().random()", True),
        ("X = np.random.default_rng(0).random()", False),
        ("from datetime import datetime as d\nX = f'{d.now():%H}'", True),
        ("from secrets import token_hex\nX = token_hex(4)", True),
        ("def load():\n  t = time.time()\n  print(time.time() - t)\n  return 1\nX = load()", False),
        ("def stamp():\n  t = time.time()\n  return str(t)\nX = stamp()", True),
        ("def mix(rows): np.random.default_rng().shuffle(rows)\nX = [1, 2]\nmix(X)", True),
        ("now = today = 3\nX = now + today", False),
    ],
)
def test_the_clock_and_unseeded_generators_are_fresh(source, fresh):
    assert origins.is_fresh(names(source)) == fresh
