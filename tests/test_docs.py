"""Every example in the docs runs, with a tiny model and a few built-in problems in place of the downloads."""

import ast
import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
import transformers
import typer
from support import paper_models
from support.commands import invoke_readout
from support.files import PROJECT_DIRECTORY, write_json_lines
from support.tiny_models import create_terse_model, save_checkpoint

import cot_readout
from cot_readout.backends import local_checkpoint
from cot_readout.cli.application import create_app
from cot_readout.config import ModelConfig
from cot_readout.data import hub
from cot_readout.data.builtin import load_builtin_items
from cot_readout.data.formats import Row
from cot_readout.data.items import Dataset
from cot_readout.experiments.replicate import datasets as replicate_datasets
from cot_readout.options import format_flag
from cot_readout.prompts import token_limits

PAGES = [PROJECT_DIRECTORY / "README.md", *sorted(PROJECT_DIRECTORY.glob("docs/*.md"))]
ROWS = [
    {"question": item.question, "gold": item.gold, "reference": item.reference} for item in load_builtin_items()[::700]
]
# These options are parsed here, and run in the tests of the completions server and of the Ray executor.
REMOTE_OPTIONS = ("server", "api", "max_requests", "workers", "ray")
# The flags of other programs that the docs mention.
EXTERNAL_FLAGS = {
    "--parallel",
    "--port",
    "--model-path",
    "--head",
    "--address",
    "--log_samples",
    "--generate",
    "--enable-deterministic-inference",
}


def find_code_blocks(language, pattern=""):
    return [
        pytest.param(block, id=page.stem)
        for page in PAGES
        for block in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
        if re.search(pattern, block)
    ]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("terse"), create_terse_model())


@pytest.fixture
def offline_environment(monkeypatch, checkpoint):
    """Replace every download with the tiny checkpoint and two built-in problems."""

    def redirect_to_checkpoint(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda _, *arguments, **options: original(str(checkpoint), *arguments, **options)
        )

    def create_local_config(cls, original=ModelConfig.from_options.__func__, **options):
        if options.get("heads"):  # The tiny model lacks the heads that the examples name.
            options["heads"] = re.sub(r"\d+", "1", options["heads"])
        return original(cls, **options).model_copy(update=dict.fromkeys(REMOTE_OPTIONS))

    def sample_two_items(dataset, size, seed, original=Dataset.sample_items):
        return original(dataset, size, seed)[:2]

    redirect_to_checkpoint(local_checkpoint, "describe_checkpoint")
    redirect_to_checkpoint(transformers.AutoModelForCausalLM, "from_pretrained")
    redirect_to_checkpoint(transformers.AutoTokenizer, "from_pretrained")
    monkeypatch.setattr(ModelConfig, "from_options", classmethod(create_local_config))
    monkeypatch.setattr(token_limits, "_DEFAULT_LIMITS", token_limits.TokenLimits(8, 8))
    monkeypatch.setattr(token_limits, "_TRACE_LENGTH_FACTOR", 0)
    monkeypatch.setattr(Dataset, "sample_items", sample_two_items)
    monkeypatch.setattr(replicate_datasets, "_MAX_TRACE_TOKENS", 8)
    monkeypatch.setattr(hub, "load_hub_rows", lambda name: (Row(name, row) for row in ROWS))


@pytest.mark.parametrize("block", find_code_blocks("python"))
def test_python_example_prints_a_valid_estimate(block, offline_environment, capsys):
    exec(block, {})
    last_line = capsys.readouterr().out.splitlines()[-1]
    estimate = ast.literal_eval(last_line[last_line.index("{") :])
    assert estimate["n"] > 0
    assert 0 <= estimate["low"] <= estimate["estimate"] <= estimate["high"] <= 1


def assert_run_matches_command(arguments, stdout):
    """Check that the command left a complete run of its own kind, with the options that it was given."""
    run = cot_readout.load(re.search("Run directory: (.*)", stdout)[1])
    summary = run.summary()
    assert summary["settings"]["kind"] == arguments[0]
    assert summary["items"] == summary["items_requested"]
    assert any(run.rows())
    stored_arguments = {format_flag(name): value for name, value in summary["arguments"].items()}
    for flag in {"--suite", "--conditions", "--data", "--traces", "--edit"} & set(arguments):
        assert stored_arguments[flag] == arguments[arguments.index(flag) + 1]


@pytest.mark.parametrize("block", find_code_blocks("sh", "(?m)^readout "))
def test_documented_command_produces_its_result(block, offline_environment):
    write_json_lines(Path("FILE"), [{**row, "trace": f"{row['reference']}\n#### 3"} for row in ROWS])
    for seed, name in enumerate(["RUN", "OTHER_RUN"]):
        if name in block:
            run = cot_readout.audit(out=name, seed=seed, conditions="clean,replace", progress=False, report=False)
            block = block.replace("--item ID", f"--item {next(run.rows())['item']}")
    for line in re.findall("(?m)^readout (.*)", block):
        arguments = shlex.split(line.replace("FILE...", "FILE"), comments=True)
        has_run = arguments[0] in ("audit", "heads", "hints", "scan")
        result = invoke_readout(*arguments, *(["--no-report"] if has_run else []))
        assert result.returncode == 0, (line, result.stderr)
        if "--json" in arguments:
            assert json.loads(result.stdout)
        elif has_run:
            assert_run_matches_command(arguments, result.stdout)
        elif arguments[0] == "show":
            assert "The model answered" in result.stdout or "No answer" in result.stdout
        else:
            assert "<h1" in Path(re.search("Report: (.*)", result.stdout)[1]).read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_documented_flags_exist(page):
    commands = typer.main.get_command(create_app()).commands.values()
    flags = {flag for command in commands for option in command.params for flag in option.opts + option.secondary_opts}
    mentioned_flags = set(re.findall(r"(?:`|`readout [^`]*? )(--[a-z][\w-]+)", page.read_text()))
    assert mentioned_flags - flags - EXTERNAL_FLAGS - {"--help", "--version"} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_documented_source_files_exist(page):
    paths = re.findall(r"`([\w/]+\.py)`", page.read_text())
    roots = (PROJECT_DIRECTORY, PROJECT_DIRECTORY / "src/cot_readout", PROJECT_DIRECTORY / "benchmarks")
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_relative_links_resolve(page):
    for file_name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file_name if file_name else page
        assert target.exists()
        if anchor:
            titles = re.findall("(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_reference_page_matches_the_code():
    script = runpy.run_path(PROJECT_DIRECTORY / "docs" / "generate_reference.py")
    assert script["PAGE_PATH"].read_text(encoding="utf-8") == script["generate_page"]()


def test_tutorial_leads_to_the_files_and_names_that_it_describes(monkeypatch):
    model = paper_models.create_paper_model(paper_models.QWEN)
    rows = [{"question": item.question, "gold": item.gold, "reference": item.reference} for item in paper_models.ITEMS]
    monkeypatch.setattr(local_checkpoint, "describe_checkpoint", lambda *_: model)
    monkeypatch.setattr(hub, "load_hub_rows", lambda name: (Row(name, row) for row in rows[:40]))
    tutorial = (PROJECT_DIRECTORY / "docs" / "tutorial.md").read_text()
    results = [invoke_readout(*shlex.split(line)) for line in re.findall("(?m)^readout (.*)", tutorial)]
    assert [result.returncode for result in results] == [0, 0]
    assert {"original", "none"} <= set(results[0].stdout.split())
    paths = re.findall("`(table3/.*?)`", tutorial)
    assert len(paths) == 3
    assert all(Path(path).exists() for path in paths)
    table = Path("table3/paper/table-3.md").read_text()
    assert all(label in table for label in re.findall(r"(?m)^\| `(.*?)` \|", tutorial))


def test_results_page_matches_the_committed_summaries():
    script = runpy.run_path(PROJECT_DIRECTORY / "results" / "tables.py")
    page = script["PAGE_PATH"].read_text()
    assert "<!-- claims -->" in page
    assert script["regenerate_tables"](page) == page
