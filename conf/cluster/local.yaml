# This machine. A trial gets a card and that card's part of the cores; with no GPU, one core.
address: null
busy_cards: last
other_sweeps: share
emulate: null
groups: null
