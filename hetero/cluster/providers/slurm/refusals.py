"""What it means when sbatch doesn't take a job. It says that only in words."""

import re
import shutil

from hetero.cluster.providers.slurm import commands
from hetero.cluster.providers.slurm.script import BatchScript
from hetero.cluster.providers.slurm.supply import Refusal, RefusalKind
from hetero.config.cluster import Group
from hetero.errors import UsageError

_NO_ANSWER = re.compile(
    "configuration source|contact slurm controller|Socket timed out|Zero Bytes|standby mode"
    "|Communication \\w+ failure"
)
# The last two are for MaxJobCount, the limit of the whole site.
_SUBMIT_LIMIT = re.compile(
    "MaxSubmitJob|GrpSubmitJobs|Resource temporarily unavailable|job record, try again"
)
_OUT_OF_SERVICE = re.compile(
    "Required (partition|node) not available|not available now|nodes are busy|submissions disabled"
)
# From --test-only this may also mean that the nodes which would do are down or drained.
_NO_SUCH_NODE = "node configuration"
# One sentence stands for all limits of a QOS or an account. Before it comes the limit's name.
_POLICY = "accounting/QOS policy"
_KEYS_BY_LIMIT = {
    "Wall|Minutes": "time",
    "GRES": "gres",
    "Mem": "memory",
    "Cpu": "cpus",
    _POLICY: "time, gres, cpus, memory or qos",
}
_KEYS_BY_WORDS = {
    "invalid partition": "partition",
    "account": "account",
    "qos": "qos",
    "time limit|walltime|maxwall": "time",
    "partition": "partition",
    "gres|generic resource": "gres",
    "feature": "constraint",
    "memory": "memory",
    "cpu|processors": "cpus",
    _NO_SUCH_NODE: "gres, cpus, memory or constraint",
}
_ELSEWHERE = "Run the command on a login node, or choose a cluster without slurm."


def check(group: Group, script: BatchScript) -> str | None:
    """Refuses a group whose jobs Slurm will never take. Gives a warning if that is in doubt."""
    if not all(map(shutil.which, ("sbatch", "squeue", "scancel"))):
        raise UsageError(
            f"cluster.groups.{group.name} has slurm, but sbatch, squeue and scancel aren't all on "
            f"this machine's PATH. {_ELSEWHERE}"
        )
    assert group.slurm
    try:
        commands.try_out(script)
    except commands.CommandError as error:
        refusal = read_refusal(group, error)
        if refusal.kind is RefusalKind.NO_ANSWER:
            raise UsageError(f"{_unreachable(group, error)}\n{_ELSEWHERE}") from None
        if _NO_SUCH_NODE in str(error) and not commands.all_nodes_serve(group.slurm.partition):
            return (
                f"No node that is in service can run the jobs of group {group.name}. "
                "They are submitted all the same, since other nodes are down, drained or reserved."
            )
        if refusal.kind is RefusalKind.BAD_JOB:
            raise UsageError(refusal.text) from None
    return None


def read_refusal(group: Group, error: BaseException) -> Refusal:
    """Why a job wasn't submitted, and what the user is told of it."""
    said = str(error)
    slurm = f"cluster.groups.{group.name}.slurm"
    if isinstance(error, commands.NoAnswerError) or _NO_ANSWER.search(said):
        text = f"{_unreachable(group, error)}\nThey are submitted once it answers."
        return Refusal(RefusalKind.NO_ANSWER, text)
    if _SUBMIT_LIMIT.search(said):
        return Refusal(
            RefusalKind.SUBMIT_LIMIT,
            f"Group {group.name} is at a limit on submitted jobs: {said}\nIt gets more as others "
            f"end. If you have none in the queue, check {slurm}.account and qos.",
        )
    if _OUT_OF_SERVICE.search(said):
        return Refusal(
            RefusalKind.OUT_OF_SERVICE,
            f"Slurm takes no jobs of group {group.name} for now: {said}\n"
            "They are submitted once it does.",
        )
    return Refusal(
        RefusalKind.BAD_JOB,
        f"sbatch refuses the jobs of group {group.name}: {said}\nChange {slurm}.{_key(said)}.",
    )


def _unreachable(group: Group, error: BaseException) -> str:
    return f"Slurm can't be reached for the jobs of group {group.name}: {error}"


def _key(said: str) -> str:
    keys = _KEYS_BY_LIMIT if _POLICY in said else _KEYS_BY_WORDS
    found = (key for words, key in keys.items() if re.search(words, said, re.IGNORECASE))
    return next(found, "options")
