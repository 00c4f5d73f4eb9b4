"""The terminal takes back a move that it has told of, if that doesn't come about."""

import pytest

from tests.views.scenes import Scene


@pytest.mark.parametrize(
    "group, workers, told",
    [
        ("B", 2, []),
        ("A", 1, ["trial 0    runs on A (1 worker of 1 core) instead: the swap is off"]),
        ("B", 1, ["trial 0    runs on B (1 worker of 1 core) instead: the swap is off"]),
    ],
)
def test_a_start_other_than_the_move_is_told(tmp_path, group, workers, told):
    scene = Scene(tmp_path)
    scene.launch()
    scene.start(group="A")
    scene.note("moving", trial=0, group="B", workers=2, cpu=1, reason="it swaps with trial 1")
    scene.note("stopped", trial=0, why="moved")
    place = {"group": group, "workers": [{"node": "n", "cards": []}] * workers, "cpu": 1}
    start = {"trial": 0, "step": 0, "declared": False, "reason": "the swap is off", **place}
    assert scene.note("started", **start) == told
    assert list(scene.activity.moves)[1:] == told
    scene.note("stopped", trial=0, why="paused")
    assert scene.note("started", **start) == []
