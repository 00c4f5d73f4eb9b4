"""What a terminal shows: the plan, the progress, the summary, `hetero status` and the logs."""
