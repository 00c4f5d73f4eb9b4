"""The `hetero` command."""

from collections.abc import Sequence

from hetero.cli.parser import build_parser
from hetero.errors import exit_on_usage_error


def main(argv: Sequence[str] | None = None) -> None:
    """The entry point. It parses the arguments, and runs their subcommand."""
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv)
    # argparse leaves over the overrides that follow a flag.
    if rest:
        if not hasattr(arguments, "overrides") or any(word.startswith("-") for word in rest):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        arguments.overrides += rest
    with exit_on_usage_error():
        arguments.run(arguments)
