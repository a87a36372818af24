import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from unittest.mock import MagicMock

import numpy as np
import pytest
import tiny
from doc_pages import (
    PAGES,
    STAND_INS,
    anchors,
    blocks,
    commands,
    is_synopsis,
    links,
    mentions,
    name_of,
    shell_lines,
)
from loaded_plugins import unload
from tiny import train_sweep_here
from typer.main import get_command
from typer.testing import CliRunner

import labcore
from labcore import registry
from labcore.cli.app import app
from labcore.config.presets import preset
from labcore.config.sweep_files import expand, sweep_options
from labcore.data.library.storing import store_dataset
from labcore.data.readers.raw import RawDataset, RawSplit
from labcore.jobs import sweeps
from labcore.paths import BUNDLE

DOCS = BUNDLE / "docs"
SHORT = ["data.name=tiny", "data.tasks=2", "train.epochs=1", "train.evaluations=1"]
SHORT += ["train.snapshots=0", "probe.enabled=false"]
SHRINKING = {
    **dict.fromkeys(["train", "sweep"], tuple(f"--set={each}" for each in SHORT)),
    **dict.fromkeys(["hessian", "surface"], ("--samples=12",)),
}
# These take hours, or need a GPU, the network or a cluster. `doctor` has tests of its own.
ONLY_PARSED = (
    r"--scheduler|--preset paper-|^claims.* --run|^data get|accuracy-search|^doctor|^gallery --all"
)


def pages_with(content):
    return pytest.mark.parametrize("page", [each for each in PAGES if content(each)], ids=name_of)


@pytest.fixture(scope="module")
def measured_store(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    table = {"data": {"validation": 0.2}, "sweep": {"seed": [0, 1], "step.name": ["plain", "sam"]}}
    table["probe"] = {"enabled": True, "surface": True, "per_task": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLATLAB_HOME", str(home))
        study = sweeps.prepare_sweep(expand(tiny.BASE, table), sweep_options())
        train_sweep_here(study)
        for run in study.run_ids[:2]:
            arguments = ["surface", run, "--plane=random", "--points=7", *SHRINKING["surface"]]
            assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    return home, study


@pytest.fixture
def study(measured_store, tmp_path, monkeypatch):
    """Two steps with two seeds, in a lab that starts no server and no process."""
    home, study = measured_store
    monkeypatch.setenv("FLATLAB_HOME", str(home))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sweeps, "run_sweep", train_sweep_here)
    monkeypatch.setattr("labcore.ui.server.launch.serve", lambda *_, **__: None)
    yield study
    unload()


def parse(arguments):
    """By the real command line, whose commands check their files and presets and do no more."""

    def check(file=None, plugins=None, **options):
        for path in filter(None, [file, *(plugins or [])]):
            assert (BUNDLE / path).exists() or example_file(path), path
        assert options.get("preset") is None or preset(options["preset"])

    def disarm(command):
        command.callback = check
        for each in getattr(command, "commands", {}).values():
            disarm(each)
        return command

    disarm(get_command(app)).main(arguments, "flatlab", standalone_mode=False)


def example_file(path):
    """The TOML block whose first line is a comment with this file name."""
    texts = (text for page in PAGES for text in blocks(page, "toml"))
    return next((text for text in texts if text.startswith(f"# {path}\n")), None)


def test_the_reference_is_current():
    maker = runpy.run_path(str(DOCS / "make_reference.py"))
    assert maker["PATH"].read_text("utf-8") == maker["reference"](), "run docs/make_reference.py"


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in links(page):
            assert target.exists(), f"{page.name} links to {target}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {target.name}#{anchor}"


def test_the_index_lists_every_page():
    listed = {target for target, _ in links(DOCS / "README.md")}
    assert {page.name for page in DOCS.glob("*.md") if page not in listed} == {"README.md"}


def test_every_data_set_is_credited():
    credits = " ".join((DOCS / "credits.md").read_text("utf-8").split())
    cited = [entry for entry in registry.declared("dataset") if entry.citation]
    assert cited
    for entry in cited:
        assert f"`{entry.name}`" in credits and entry.citation in credits, entry.name


def test_experiments_in_the_docs_and_benchmarks_are_valid():
    stand_in = RawDataset(["a", "b"], {"train": RawSplit(np.eye(4, dtype="f"), np.arange(4) % 2)})
    for name in ("cifar100-subset", "pacs-subset"):
        store_dataset(name, stand_in, "made up")
    texts = [text for page in PAGES for text in blocks(page, "toml")]
    texts += [path.read_text("utf-8") for path in BUNDLE.glob("benchmarks/studies/*.toml")]
    assert texts
    assert all(expand(tomllib.loads(text)) for text in texts)


@pages_with(commands)
def test_the_commands_run(page, study, flatlab, tmp_path):
    first, second, *_ = study.run_ids
    ids = {"RUN": first, "OTHER_RUN": second, "SWEEP": study.id}
    for command in (each for each in commands(page) if not is_synopsis(each)):
        filled = command.replace("RUN...", " ".join(study.run_ids))
        arguments = shlex.split(re.sub(STAND_INS, lambda found: ids[found[0]], filled))
        parse(arguments)
        if re.search(ONLY_PARSED, command):
            continue
        for place, word in enumerate(arguments):
            if example := example_file(word):
                (tmp_path / word).write_text(example, "utf-8")
            elif "/" in word and (BUNDLE / word).exists():
                arguments[place] = str(BUNDLE / word)
        flatlab(*arguments, *SHRINKING.get(command.partition(" ")[0], ()))
        if "-o" in arguments:
            assert (tmp_path / arguments[arguments.index("-o") + 1]).stat().st_size, command


def test_synopses_and_mentions_name_real_commands_and_flags():
    root = get_command(app)
    for text in (text for page in PAGES for text in commands(page) + mentions(page)):
        named = [root]
        for word in text.split():
            if not (hasattr(named[0], "commands") and re.fullmatch("[a-z|]+", word)):
                break
            assert set(word.split("|")) <= named[0].commands.keys(), text
            named = [named[0].commands[name] for name in word.split("|")]
        for command in named:
            flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
            assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text)) <= {*flags, "--help"}, text


def test_the_guide_shows_every_command():
    shown = {command.partition(" ")[0] for command in commands(DOCS / "guide.md")}
    assert shown >= get_command(app).commands.keys()


def test_the_scripts_and_their_files_exist():
    lines = [line for page in PAGES for line in shell_lines(page) if line.startswith("python")]
    assert lines
    for line in lines:
        for path in re.findall(r"(?<!\S)[a-z][\w/-]*\.(?:py|toml)\b", line):
            assert (BUNDLE / path).exists(), line


@pages_with(lambda page: blocks(page, "python") and page.name != "python.md")
def test_the_other_python_examples_run(page, study, monkeypatch):
    """The cluster is a stand-in, and a command that an example starts is only parsed."""
    if any("import lightning" in block for block in blocks(page, "python")):
        pytest.importorskip("lightning")
    jobqueue = MagicMock()
    jobqueue.SLURMCluster().__enter__().scheduler_address = "tcp://127.0.0.1:8786"
    monkeypatch.setitem(sys.modules, "dask_jobqueue", jobqueue)
    monkeypatch.setattr(subprocess, "run", lambda command: parse(command[1:]))
    names = {"labcore": labcore, "run_id": study.run_ids[0]}
    exec("\n".join(blocks(page, "python")), names)
    assert "fork" not in names or names["fork"].status == "finished"


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the examples save files
    names = {}
    exec("\n".join(blocks(DOCS / "python.md", "python")), names)
    assert names["run"].status == "finished"
    assert names["top"].converged
    centre = names["loss_fn"](names["model"](names["x"]), names["y"]).item()
    assert names["surface"].losses[10][10] == pytest.approx(centre, rel=1e-5)
