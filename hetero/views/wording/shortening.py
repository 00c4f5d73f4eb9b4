"""Shortens labels for a narrow place, and keeps the parts in which they differ."""

from collections.abc import Sequence

_GAP = "..."
# So much of a shared part stays beside one that differs, for the reader to know where that is.
_CONTEXT = 4


def shortened(labels: Sequence[str], width: int) -> list[str]:
    """Labels that differ still do, even where that takes more than `width`."""
    if all(len(label) <= width for label in labels):
        return list(labels)
    if len(set(labels)) == 1:
        return [_cut(label, width) for label in labels]
    brief = _without_shared(labels, width)
    for candidates in ([_cut(label, width) for label in brief], brief):
        if len(set(candidates)) == len(set(labels)):
            return candidates
    return list(labels)


def _without_shared(labels: Sequence[str], width: int) -> list[str]:
    """Word by word, the longest first, until they fit."""
    rows = [label.split(" ") for label in labels]
    if len(set(map(len, rows))) > 1:
        rows = [[label] for label in labels]
    columns = [list(column) for column in zip(*rows, strict=True)]
    for column in sorted(columns, key=lambda column: -max(map(len, column))):
        if max(len(" ".join(row)) for row in zip(*columns, strict=True)) <= width:
            break
        column[:] = _differing_parts(column)
    return [" ".join(row) for row in zip(*columns, strict=True)]


def _differing_parts(words: Sequence[str]) -> list[str]:
    """Of `key=value`, the key's end stays too."""
    key, equals, _ = _shared_start(words).partition("=")
    start = _keep_end(key, 12) + equals if equals else ""
    values = [word.removeprefix(key + equals) if equals else word for word in words]
    shared = _shared_start(values)
    rests = [value.removeprefix(shared) for value in values]
    ending = _shared_start([rest[::-1] for rest in rests])[::-1]
    before = _keep_end(shared, 2 * _CONTEXT)
    after = ending
    if len(ending) > 2 * _CONTEXT + len(_GAP):
        after = ending[:_CONTEXT] + _GAP
    return [start + before + rest.removesuffix(ending) + after for rest in rests]


def _shared_start(texts: Sequence[str]) -> str:
    first = min(texts)
    last = max(texts)
    differing = (at for at, (a, b) in enumerate(zip(first, last, strict=False)) if a != b)
    return first[: next(differing, len(first))]


def _keep_end(text: str, most: int) -> str:
    return text if len(text) <= most + len(_GAP) else _GAP + text[-most:]


def _cut(label: str, width: int) -> str:
    """In the middle, since names differ most at their ends."""
    room = max(2 * _CONTEXT, width - len(_GAP))
    if len(label) <= room + len(_GAP):
        return label
    return label[: room // 2] + _GAP + label[room // 2 - room :]
