"""Lets the processes that a task starts report and get their context, through their rank."""
