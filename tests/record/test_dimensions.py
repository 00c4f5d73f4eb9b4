import pytest

from hetero.record.dimensions import RecordedDimension


@pytest.mark.parametrize(
    ("spelling", "numbers", "is_interval", "is_log"),
    [
        ("log interval(1e-05,0.01)", [1e-5, 0.01], True, True),
        ("interval(0,1)", [0, 1], True, False),
        ("4,1,2", [1, 2, 4], False, False),
        ("range(0,1000,10)", [0, 10, 20, 990], False, False),
        ("1,mlp", [], False, False),
        ("1,True", [], False, False),
        ("", [], False, False),
    ],
)
def test_a_stored_spelling_gives_its_numbers_and_scale(spelling, numbers, is_interval, is_log):
    dimension = RecordedDimension(spelling)
    assert dimension.numbers(3) == numbers
    assert (dimension.is_interval, dimension.is_log) == (is_interval, is_log)


@pytest.mark.parametrize(("model", "numbers"), [("a", [1, 2]), ("c", [3, 4]), ("d", [])])
def test_a_conditional_key_has_the_values_of_the_points_variant(model, numbers):
    dimension = RecordedDimension("1,2 when model in ['a']; 3,4 when +model in ['b', 'c']")
    assert dimension.variant_for({"+model": model}).numbers(9) == numbers
