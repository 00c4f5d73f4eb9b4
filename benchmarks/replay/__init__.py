"""A replay of learning curves at recorded GPU speeds, through the real loop and policy.

It is an event simulation of a composite workload. Nothing here is a measurement of a GPU.
"""


def main() -> None:
    # Late, since the cases share `stage` with the live benchmarks, and that imports Ray.
    from benchmarks.replay import cases

    cases.main()
