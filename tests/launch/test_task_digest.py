"""A notebook's cell that is run again has the same digests, and an edited one has others."""

import importlib
import sys
from types import ModuleType

import pytest

from hetero.launch.task_digest import _Digests

CELL = """
import dataclasses, enum, functools, logging, re
import numpy, pandas, torch
import shapes

LOG, WORDS, PATTERN = logging.getLogger("cell"), {"a", "b", "c"}, re.compile("x+")
DATA, FRAME = numpy.arange(6.0), pandas.DataFrame({"a": [1, 2], "b": ["u", "v"]})
torch.manual_seed(0)
NET = torch.nn.Linear(2, 2)
UNUSED = 1

class Kind(enum.Enum):
    FAST = 1

@dataclasses.dataclass
class Model(torch.nn.Module):
    width: int = 8
    tags: list = dataclasses.field(default_factory=list)

    @property
    def size(self):
        return super().size * 2

@functools.cache
def load(part=0.5):
    return [DATA[i] for i in range(3)], FRAME

@torch.no_grad()
def score(model):
    return model.size + 10

def train(cfg):
    LOG.info("begins")
    return score(Model()), load(), NET, WORDS, PATTERN, Kind.FAST, shapes.area, train
"""


@pytest.fixture
def digests(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "shapes", None)

    def of(cell, shapes="def area(x): return x * x"):
        (tmp_path / "shapes.py").write_text(shapes)
        importlib.invalidate_caches()
        del sys.modules["shapes"]
        main = ModuleType("__main__")
        monkeypatch.setitem(sys.modules, "__main__", main)
        exec(compile(cell, f"<cell {len(cell)}>", "exec"), vars(main))
        found = _Digests()
        found.add_global("train", vars(main))
        return found.by_name()

    return of


def differing(then, now):
    return {name for name in then | now if then.get(name) != now.get(name)}


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("UNUSED = 1", "UNUSED = 2\n\n# a comment", set()),
        ("def train(cfg):", 'def train(cfg):\n    """Trains."""\n', set()),
        ('{"a", "b", "c"}', '{"c", "b", "a"}', set()),
        ('"begins"', '"starts"', {"train"}),
        ("+ 10", "+ 11", {"score"}),
        ("part=0.5", "part=0.6", {"load"}),
        ("size * 2", "size * 3", {"Model"}),
        ("int = 8", "int = 9", {"Model"}),
        ("FAST = 1", "FAST = 2", {"Kind"}),
        ("arange(6.0)", "arange(6.0) + 1", {"DATA"}),
        ('"v"', '"w"', {"FRAME"}),
        ("manual_seed(0)", "manual_seed(1)", {"NET"}),
        ('"x+"', '"y+"', {"PATTERN"}),
    ],
)
def test_only_an_edit_of_what_the_task_uses_is_named(digests, old, new, changed):
    assert old in CELL
    assert differing(digests(CELL), digests(CELL.replace(old, new))) == changed


def test_a_module_of_the_project_counts_by_its_source_without_comments(digests):
    first = digests(CELL)
    assert digests(CELL, "# squares\ndef area(x):\n    return x * x") == first
    assert differing(first, digests(CELL, "def area(x): return x + x")) == {"shapes"}
