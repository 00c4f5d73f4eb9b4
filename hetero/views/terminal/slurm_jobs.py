"""What the console, the progress view and the summary say of SLURM jobs."""

from hetero.views.terminal.console import describe_job as describe_job  # FORWARD
from hetero.views.terminal.frame import coming_jobs as coming_jobs  # FORWARD
from hetero.views.terminal.summary import hours_lines as hours_lines  # FORWARD
