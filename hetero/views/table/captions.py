"""What a reader must be told about a table, and about each of its cells."""

from collections import Counter

from hetero.text import count
from hetero.views.runs.protocol import caveats, protocol, scoring_step
from hetero.views.table.cells import Place
from hetero.views.table.layout import EMPTY, Layout

_UNREPEATED = "One run of the search, not repeated on fresh seeds."
_SOME_UNREPEATED = "At least one of the runs is a search's own, not repeated on fresh seeds."


def caption(layout: Layout) -> str:
    table = layout.table
    sizes = layout.sizes
    names = ", ".join(map(layout.metric, table.metrics))
    samples = [found for some in layout.samples.values() for found in some.items()]
    marked = [one.expected for at, one in samples if table.cells[at].unrepeated and one.values]
    several = max(marked, default=0) > 1
    if sizes <= {1} and not several:
        sentences = [f"{names}, of one run in each cell."]
    else:
        runs = count(min(sizes), "run") if len(sizes) == 1 and sizes != {1} else "n runs"
        sentences = [f"{names}: mean ± standard deviation of {runs}."]
    sentences += protocol(table.cells.values(), "cell")
    if marked:
        sentences.append(f"† {_SOME_UNREPEATED if several else _UNREPEATED}")
    missing = Counter[str]()
    for some in layout.samples.values():
        missing |= sum((sample.missing for sample in some.values()), Counter[str]())
    if missing:
        sentences.append(f"(k/n): only k of n runs count; left out are {_tally(missing)}.")
    if len(table.cells) < len(table.rows) * len(table.columns):
        sentences.append(f"{EMPTY} alone: no trial.")
    spreads = [sample.std for _, sample in samples if sample.std is not None]
    if spreads and not any(spreads):
        sentences.append("All runs of each cell gave the same number.")
    return " ".join(sentences + _bold(layout) + for_all_cells(layout))


def note(layout: Layout, metric: str, place: Place) -> list[str]:
    sample = layout.samples[metric][place]
    cell = layout.table.cells[place]
    sentences = []
    if sample.missing:
        missing = f"{sample.missing.total()} of {sample.expected}"
        sentences.append(f"Missing {missing}: {_tally(sample.missing)}.")
    if cell.unrepeated and sample.values:
        sentences.append(_SOME_UNREPEATED if sample.expected > 1 else _UNREPEATED)
    return sentences + protocol([cell], "cell")


def for_all_cells(layout: Layout) -> list[str]:
    table = layout.table
    considered = (run for cell in table.cells.values() for run in cell.considered)
    return scoring_step(table.sweeps, table.metrics) + caveats(table.sweeps, considered)


def _bold(layout: Layout) -> list[str]:
    ends = {n: "highest" if d == "maximize" else "lowest" for n, d in layout.directions.items()}
    if not ends:
        return []
    each = " and the ".join(f"{end} {layout.names.of(name)}" for name, end in ends.items())
    best = f"{next(iter(ends.values()))} mean" if len(set(ends.values())) == 1 else each
    return [f"Bold: the {best} in each {layout.compares_in}."]


def _tally(missing: Counter[str]) -> str:
    return ", ".join(f"{number} {reason}" for reason, number in missing.most_common())
