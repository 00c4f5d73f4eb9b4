"""Where a trial starts, and when it moves, grows or shrinks."""
