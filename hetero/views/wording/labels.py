"""`--label OLD=NEW`: the reader's names for keys, values and metrics."""

from hetero.views.wording.names import Names as Names  # FORWARD
