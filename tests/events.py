"""Events spelled as the journal has them."""

from hetero.record.events import from_fields
from hetero.record.recorder import Recorder


def event_of(kind, **fields):
    return from_fields({"event": kind, **fields})


class SpellingRecorder(Recorder):
    def append(self, event, **fields):
        super().append(event_of(event, **fields) if isinstance(event, str) else event)
