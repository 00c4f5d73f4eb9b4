from hetero.record.ranking import best_so_far


def test_only_what_beats_all_before_it_has_led():
    losses = {"unranked": None, "first": 3, "tied": 3, "zero": 0, "worse": 1, "best": -1}
    assert best_so_far(losses.items()) == ["first", "zero", "best"]
