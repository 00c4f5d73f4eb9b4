import random
import shutil

import pytest
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from hetero.config.space.composing import number_job
from hetero.config.space.grammar import read_space
from hetero.errors import UsageError

BOM = "\ufeff"


def plain(config):
    """As text, so that 1, 1.0 and True differ, and so does the order of keys."""
    return repr(OmegaConf.to_container(config))


def test_trials_get_the_configs_of_the_basic_sweeper_with_the_hydra_node(app):
    composer = app.launch("hydra.job.config.override_dirname.exclude_keys=[depth]")
    parser, rng = OverridesParser.create(app.loader), random.Random(0)
    lines = [
        "model=glob(*)",
        "optimizer@second=sgd",
        "lr=1,1e-3",
        "depth=range(1,3)",
        "name='é b',null",
        "~spare",
        "+extra={a:[1]}",
        "++model.width=true",
        "layers=[1,[2.0]]",
        "options={a:'1'}",
        "+derived=${lr}",
        "~optimizer",
    ]
    rng.shuffle(lines)
    for arguments in (lines[0::3], lines[1::3], lines[2::3], ["model={width:3}"]):
        space = read_space(None, arguments, loader=composer.loader)
        (jobs,) = BasicSweeper.split_arguments(parser.parse_overrides(arguments), None)
        for point, job in zip(space.grid(), jobs, strict=True):
            # The basic sweeper writes a deletion as `~key=null`, which means the same.
            job = [line.removesuffix("=null") if line[0] == "~" else line for line in job]
            expected = app.loader.load_sweep_config(app.master, job)
            assert plain(composer.compose(space.overrides(point))) == plain(expected), job


def test_a_trial_leaves_no_trace_in_the_next(app):
    composer = app.launch()
    first = composer.compose(["lr=5", "+extra=1"])
    first.layers.append(2)
    second = composer.compose([])
    assert (first.twice, second.twice, second.layers, "extra" in second) == (5, 0.1, [1], False)


def test_a_mistyped_key_is_refused_with_a_suggestion(app):
    with pytest.raises(UsageError, match=r"model\.widht.*Did you mean 'model\.width'"):
        app.launch().compose(["model.widht=1"])


def test_configs_are_those_of_the_launch_after_an_edit(app):
    composer = app.launch()
    app.write({"model/large.yaml": "width: 0\n"})
    assert composer.compose(["model=large"]).model.width == 64


@pytest.mark.parametrize("scheme", ["file", "pkg"])
def test_configs_outlive_their_folder(app, scheme):
    folder = app.conf.rename(app.folder / "packaged_conf")
    (folder / "__init__.py").touch()
    composer = app.launch(source="pkg://packaged_conf" if scheme == "pkg" else str(folder))
    shutil.rmtree(folder)
    assert composer.compose(["model=large"]).model.width == 64


@pytest.mark.parametrize("scheme", ["file", "pkg"])
def test_configs_on_the_searchpath_outlive_their_folder(app, scheme):
    folder = app.folder / "packaged_conf"
    app.write({"__init__.py": "", "data/big.yaml": "rows: 9\n"}, folder)
    entry = "pkg://packaged_conf" if scheme == "pkg" else f"file://{folder}"
    composer = app.launch(f"hydra.searchpath=['{entry}']")
    shutil.rmtree(folder)
    assert composer.compose(["+data=big"]).data.rows == 9


def test_crlf_and_a_byte_order_mark_change_nothing(app):
    app.write(
        {
            "config.yaml": BOM + (app.conf / "config.yaml").read_text().replace("\n", "\r\n"),
            "model/large.yaml": BOM + "width: 64\r\nworkers: 2\r\n",
            "study/fast.yaml": "# @package _global_\r\nlr: 7\r\n",
        }
    )
    config = app.launch().compose(["model=large", "+study=fast"])
    assert (config.model.width, config.optimizer.kind, config.lr) == (64, "adam", 7)


def test_a_byte_order_mark_that_hides_a_package_header_is_named(app):
    app.write({"study/fast.yaml": BOM + "# @package _global_\r\nlr: 7\r\n"})
    with pytest.raises(UsageError, match=r"study/fast\.yaml starts with a byte-order mark"):
        app.launch("+study=fast").compose(["+study=fast"])


def test_a_job_folder_follows_the_subdir_pattern(app):
    composer = app.launch("hydra.sweep.dir=out")
    for pattern, expected in [
        ("${hydra.job.num}", "7"),
        ("${hydra:job.num}_${lr}", "7_2"),
        ("${hydra:runtime.choices.model}/${hydra.job.id}", "small/7"),
    ]:
        config = composer.compose(["lr=2"])
        config.hydra.sweep.subdir = pattern
        assert number_job(config, 7) == app.folder / "out" / expected
        assert (config.hydra.sweep.dir, config.hydra.sweep.subdir) == (
            str(app.folder / "out"),
            expected,
        )


def test_a_resumed_job_keeps_its_folder(app):
    config = app.launch("hydra.sweep.dir=out").compose([])
    number_job(config, 7, app.folder / "out" / "${kept}")
    assert (config.hydra.job.num, config.hydra.sweep.subdir) == (7, "${kept}")
