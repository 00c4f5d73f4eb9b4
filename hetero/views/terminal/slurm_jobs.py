"""What the console, the progress view and the summary say of SLURM jobs."""

from collections import Counter

from hetero.record.allocations import Allocations
from hetero.record.events import Allocated
from hetero.text import count
from hetero.views.wording.phrases import printable


def describe_job(event: Allocated) -> str:
    if event.state == "pending":
        what = f"is pending: {event.reason}" if event.reason else "is submitted"
    elif event.state == "ended":
        what = "has ended" + f": {event.reason}" * bool(event.reason)
    else:
        what = f"runs on {event.node}" if event.node else "is starting"
    return printable(f"Job {event.job} of group {event.group} {what}.")


def coming_jobs(allocations: Allocations, group: str) -> list[str]:
    """Such as "2 jobs pending (Priority)"."""
    jobs = (job for job in allocations.jobs.values() if job.group == group)
    kinds = Counter((job.state, job.reason) for job in jobs if job.state != "running")
    return [
        f"{count(number, 'job')} {state}" + f" ({reason})" * bool(reason)
        for (state, reason), number in kinds.items()
    ]


def hours_lines(allocations: Allocations) -> list[str]:
    parts = [
        f"{seconds / 3600:.3g} {unit} hours allocated, {allocations.used[unit] / 3600:.3g} used "
        f"({allocations.used[unit] / seconds:.0%})"
        for unit, seconds in allocations.allocated.items()
        if seconds > 0
    ]
    return [f"SLURM: {count(allocations.count, 'job')}, {'; '.join(parts)}."] * bool(parts)
