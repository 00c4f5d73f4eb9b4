"""The processes that run a task, and what the task sees. Nothing here imports Ray."""
