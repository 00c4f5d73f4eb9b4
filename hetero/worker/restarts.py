"""What a restarted task is told if it doesn't go on from its checkpoint."""

BEGAN_AGAIN = (
    "A restarted task read neither context.checkpoint nor context.step, so it began again, and its "
    "steps count from 1. No more trials are moved. To go on from the checkpoint, add:\n"
    "    context = hetero.get_context()\n"
    "    if context.checkpoint:\n"
    "        load(context.checkpoint)  # all that save= has written there\n"
    "    for epoch in range(context.step, epochs):"
)
STEP_ONLY = (
    "A restarted task read context.step, but not context.checkpoint. Unless it keeps its own "
    "state, it goes on from that step with an untrained model: load what save= has written."
)
PAST_TOTAL = (
    "A restarted task has made more steps than the total that it reports, so it seems to train for "
    "too long. Start its loop at context.step."
)
