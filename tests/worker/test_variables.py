import sys
from types import ModuleType

from hetero.record.code.snapshot import take_snapshot
from hetero.worker.script import variables


def test_the_nearest_modules_are_compared_and_none_that_pip_installed(tmp_path, monkeypatch):
    sizes = {"near.py": 300, "lib/__init__.py": 100, "lib/deep/far.py": 200, "pip/tool.py": 1}
    names = {"near.py": "near", "lib/__init__.py": "lib", "lib/deep/far.py": "lib.deep.far"}
    for file, size in sizes.items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text("#" * (size << 10))
        module = ModuleType(names.get(file, "tool"))
        module.__file__ = str(tmp_path / file)
        monkeypatch.setitem(sys.modules, module.__name__, module)
    (tmp_path / "pip/tool-1.0.dist-info").mkdir()
    snapshot = take_snapshot(tmp_path / "code", [], [str(tmp_path)], []).snapshot
    assert variables.choose_modules(str(tmp_path / "app.py"), snapshot) == ("near", "lib")
