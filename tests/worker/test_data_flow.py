import pytest

from hetero.worker.script.data_flow import DataFlow


@pytest.mark.parametrize(
    ("source", "placed"),
    [
        ("X = time.time()", False),
        ("def draw(): return random.random()\nX = draw()", False),
        ("X = uuid4()\ndef task(cfg):\n    X = torch.cuda.device_count()", False),
        ("np.random.seed(0)\nX = json.load(open('a.json'))", False),
        ("X = 'cuda' if torch.cuda.is_available() else 'cpu'", True),
        ("X = 16\nif torch.cuda.is_available():\n    X = 64", True),
        ("R = int(os.environ['RANK'])\nX = R == 0", True),
        ("def pick(): return os.cpu_count()\nX = pick()", True),
        ("from tempfile import TemporaryDirectory as T\nX = T().name", True),
        ("torch.manual_seed(LOCAL_RANK)\nX = torch.rand(1)", True),
    ],
)
def test_a_variable_is_placed_if_it_is_computed_from_where_the_process_runs(source, placed):
    assert DataFlow([source.encode()]).is_placed(["X"], elsewhere=False) == placed


def test_a_path_is_placed_only_on_another_machine():
    flow = DataFlow([b"HERE = Path(__file__).parent\nX = HERE / 'data'"])
    assert [flow.is_placed(["X"], elsewhere) for elsewhere in (False, True)] == [False, True]
