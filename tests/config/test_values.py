import pytest

from hetero.config import values
from hetero.errors import UsageError


@pytest.mark.parametrize("typed", ["12GB", "12 GiB", "12288MiB", "12g", " 12gb ", 12 << 30])
def test_a_size_reads_the_same_in_every_spelling(typed):
    assert values.size("memory", typed) == 12 << 30


@pytest.mark.parametrize(
    ("typed", "read"), [("0.5", 0.5), ("1/3", 1 / 3), ("1 / 2", 0.5), ("1e-1", 0.1), (2.0, 2)]
)
def test_a_number_may_be_quoted_or_a_fraction(typed, read):
    number = values.number("gpu", typed)
    assert (number, type(number)) == (read, type(read))


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        (90, 90),
        (0.5, 0.5),
        ("90s", 90),
        ("20m", 1200),
        ("12H", 43200),
        ("1h30m", 5400),
        ("1.5 hours", 5400),
        ("2 days", 172800),
        ("01:30:00", 5400),
    ],
)
def test_a_duration_is_read_in_seconds(typed, seconds):
    assert values.duration("time_budget", typed) == seconds


@pytest.mark.parametrize(
    ("reader", "typed"),
    [
        *((values.number, bad) for bad in (True, "half", "1/0", "nan", "inf", -1, [1], "0,5")),
        *((values.whole, bad) for bad in (1.5, "two", -1, True)),
        *((values.duration, bad) for bad in ("soon", "5 weeks", "-5m", 0, True, "5m3")),
        *((values.size, bad) for bad in (12, "12", "lots", "12 PB", "-1GB")),
        *((values.text, bad) for bad in (" ", True, ["a"])),
        (values.flag, "maybe"),
        (values.mapping, "lab"),
    ],
)
def test_a_bad_value_is_refused_with_its_key_and_the_rule(reader, typed):
    with pytest.raises(UsageError) as refusal:
        reader("the.key", typed)
    assert str(refusal.value).startswith(f"the.key is {typed!r}, but must be ")


@pytest.mark.parametrize("typed", [None, "None", "null", ""])
def test_null_may_be_spelled_as_in_python(typed):
    assert values.optional(values.whole, "n_trials", typed) is None
