"""The options of `hetero plot`."""

import argparse
from pathlib import Path

from hetero.errors import UsageError


def add_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("folders", nargs="*", type=Path, metavar="DIR", help="one or more sweeps")
    option("-o", "--output", type=Path, required=True, metavar="FILE", help=".pdf, .svg or .png")
    option("--y", metavar="METRIC", help="by default the objective")
    option(
        "--x",
        default="step",
        help="step (the default) or seconds, for curves; trials or device_time, for the best "
        "value so far; or a swept key",
    )
    for flags, part in ((("--color", "--colour"), "colour"), (("--facet",), "panel")):
        text = f"a {part} for each value"
        option(*flags, nargs="+", action="extend", default=[], metavar="KEY", help=text)
    option(
        "--select",
        choices=("auto", "best", "mean"),
        default="auto",
        help="a line's best point, or all its runs; auto is best under for_each or repeat_top",
    )
    option("--label", nargs="+", action="extend", default=[], metavar="OLD=NEW", help="rename")
    option("--size", metavar="WxH", help="in inches, such as 5.5x2; or such as 14x5cm")
    for axis in "xy":
        option(f"--log-{axis}", action="store_true", help=f"a logarithmic {axis} axis")
    option("--y-range", nargs=2, type=float, metavar=("LOW", "HIGH"), help="for all panels")


def run(arguments: argparse.Namespace) -> None:
    from hetero.views.plot import PlotOptions, write_plot
    from hetero.views.terminal.console import say

    if not arguments.folders:
        raise UsageError("hetero plot needs a sweep's folder. Put it before the options.")
    color, facet = (
        [key for keys in given for key in keys.split(",")]
        for given in (arguments.color, arguments.facet)
    )
    options = PlotOptions(
        y=arguments.y,
        x=arguments.x,
        color=color,
        facet=facet,
        select=arguments.select,
        labels=arguments.label,
        size=arguments.size,
        log_x=arguments.log_x,
        log_y=arguments.log_y,
        y_range=arguments.y_range,
    )
    say(write_plot(arguments.folders, arguments.output, options))
