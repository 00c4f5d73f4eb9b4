import pytest

from hetero.config.cluster import read_cluster
from hetero.errors import UsageError


def group(slurm, **keys):
    return read_cluster({"groups": {"new": {"slurm": slurm, **keys}}}).groups[0]


@pytest.mark.parametrize(
    ("slurm", "keys", "cards_gpu_cpu_cpus"),
    [
        ({"gres": "gpu:2", "cpus": 8}, {}, (2, 1, 4, 8)),
        ({"gres": "gpu:a100:4"}, {}, (4, 1, 1, 4)),
        ({"gres": "gpu:a100"}, {}, (1, 1, 1, 1)),
        ({"gres": ["tmp:10G", "gpu"], "cpus": 6}, {"gpu": 0.5}, (1, 0.5, 3, 6)),
        ({"options": {"gpus_per_node": 2, "cpus_per_gpu": 3}}, {}, (2, 1, 3, 6)),
        ({"gres": "gres:gpu:2"}, {}, (2, 1, 1, 2)),
        ({"gres": "shard:a100:3"}, {}, (1, 1, 1, 1)),
        ({"gres": "mps:50", "cpus": 4}, {"gpu": 0.5}, (1, 0.5, 2, 4)),
        ({"partition": "cpu", "cpus": 16}, {}, (0, 0, 1, 16)),
    ],
)
def test_a_workers_share_follows_from_the_job(slurm, keys, cards_gpu_cpu_cpus):
    found = group(slurm, **keys)
    assert (found.slurm.cards, found.gpu, found.cpu, found.slurm.cpus) == cards_gpu_cpu_cpus


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("4h", 14400), ("12:00:00", 43200), (43200, 43200), ("2-00:00:00", 172800), ("1-12", 129600)],
)
def test_a_time_limit_is_read_as_people_write_it(written, seconds):
    assert group({"time": written}).slurm.time == seconds


def test_options_are_a_mapping_or_a_list():
    as_list = group({"options": ["--exclusive", "--nice=5"]}).slurm.options
    assert as_list == group({"options": {"exclusive": True, "nice": 5}}).slurm.options
    assert as_list == (("exclusive", None), ("nice", "5"))


@pytest.mark.parametrize(
    ("slurm", "keys", "words"),
    [
        ({"partiton": "fast"}, {}, "partition"),
        ({"partition": "fast\nrm -r x"}, {}, "slurm.partition.*one line"),
        ({"time": 30}, {}, "slurm.time.*30m"),
        ({"time": "30:00"}, {}, "12:00:00"),
        ({"gpus": 2}, {}, "slurm.gres"),
        ({"options": {"part": "slow"}}, {}, "set .*slurm.partition"),
        ({"gres": 2}, {}, "gpu:2"),
        ({"options": {"nodes": 2}}, {}, "options.nodes.*one node"),
        ({"options": {"mem": "4G"}}, {}, "set .*slurm.memory"),
        ({"options": ["-p fast"]}, {}, "long name"),
        ({"setup": [{"echo a": "b"}]}, {}, "Quote"),
        ({"partition": "fast"}, {"gpu": 1}, "slurm.gres, as in gpu:1"),
        ({"cpus": 2}, {"cpu": 4}, "Raise .*slurm.cpus"),
    ],
)
def test_bad_keys_are_refused_by_name(slurm, keys, words):
    with pytest.raises(UsageError, match=words):
        group(slurm, **keys)
