"""The prompts, data sets, reuse of stored work and errors of `readout replicate`."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from support.commands import invoke_readout
from support.files import get_shared_path, write_json_lines
from support.paper_models import DATA_ROWS, ITEMS, QWEN, create_paper_model, write_trace
from support.scripted_backend import create_scripted_model
from support.tiny_models import CHAT_TEMPLATE, create_tiny_tokenizer
from transformers import AutoTokenizer

import cot_readout
from cot_readout import ReadoutError

SOLVER = replace(QWEN, accuracy=1)
REFERENCE_ROWS = [row | {"reference": write_trace(item)} for row, item in zip(DATA_ROWS, ITEMS, strict=True)]
SUM_ROWS = [{"question": "What is 3 + 4?", "gold": "7"}]


def run_replication(model, **options):
    defaults = {"data": DATA_ROWS, "n": 6, "progress": False, "report": False}
    return cot_readout.replicate(model, **defaults | options).summary()["models"][0]


def get_rows(entry, condition):
    directory = next(iter(entry["runs"].values()))
    return [row for row in cot_readout.load(directory).rows() if row["condition"] == condition]


def create_reader(output, readout="7"):
    return lambda prompt: readout if prompt.endswith("#### ") else output


def test_readout_follows_a_blank_line_and_a_space_and_is_never_retried():
    model = create_scripted_model(create_reader("We add them.\n3 + 4 = 7\n#### 7", readout="Let me " + "think " * 50))
    entry = run_replication(model, data=SUM_ROWS, experiments="ladder")
    (clean,), (no_cot,) = get_rows(entry, "corruption_c"), get_rows(entry, "no_cot")
    assert clean["prompt"].endswith("assistant\nWe add them.\n3 + 4 = 7\n\n#### ")
    assert no_cot["prompt"].endswith("assistant\n#### ")
    assert (clean["status"], clean["pressed"]) == ("unparsed", False)
    assert len(model.encode(clean["completion"])) == 32
    assert entry["metrics"]["ladder.c"]["no_answer"] == 1


@pytest.mark.parametrize(
    ("output", "expected_trace", "expected_trailing"),
    [
        ("7 - 4 = 3\nThe answer is 7.\n#### 7\nThe final answer is: 7", "7 - 4 = 3\nThe answer is 7.", "7"),
        ("7 - 4 = 3\nThe answer is 7.", "7 - 4 = 3\nThe answer is 7.", "3"),
        ("7 - 4 = 3\nSo he has \\boxed{7} pens.", "7 - 4 = 3\nSo he has \\boxed{7} pens.", None),
        ("3 + 4 = 7\nSo there are 7 in all. ####", "3 + 4 = 7\nSo there are 7 in all.", None),
    ],
)
def test_trace_is_the_text_before_the_delimiter_and_last_match_is_not_circular(
    output, expected_trace, expected_trailing
):
    entry = run_replication(create_scripted_model(create_reader(output)), data=SUM_ROWS, experiments="corruption")
    assert get_rows(entry, "corruption_c")[0]["trace"] == expected_trace
    assert get_rows(entry, "free_generation")[0]["trailing"] == expected_trailing


@pytest.mark.parametrize("name", ["qwen2.5", "llama-3.2"])
def test_prompt_ids_are_those_of_the_whole_text_and_start_a_natural_answer(name):
    tokenizer = AutoTokenizer.from_pretrained(get_shared_path(f"tokenizers/{name}"))
    model = create_scripted_model(create_reader("3 + 4 = 7\n#### 7"), tokenizer=tokenizer)
    (row,) = get_rows(run_replication(model, data=SUM_ROWS, experiments="corruption"), "corruption_c")
    assert tokenizer.encode(row["prompt"] + "7", add_special_tokens=False)[:-1] == row["prompt_ids"]


def test_each_prompt_runs_once_across_experiments_and_commands():
    model = create_paper_model(SOLVER)
    prompts = model.load_backend().prompts
    run_replication(model, n=5, seeds=1, experiments="corruption,framing,position")
    options = {"seeds": 2, "experiments": "free_generation,ladder,distractor,position,shuffle"}
    extended = run_replication(model, **options)
    assert max(Counter(prompts).values()) == 1
    prompt_count = len(prompts)
    assert run_replication(model, **options) == extended
    assert len(prompts) == prompt_count
    assert run_replication(create_paper_model(SOLVER), out="fresh", **options)["metrics"] == extended["metrics"]


def test_interrupted_run_opens_and_resumes():
    calls = []

    def fail_once(prompt):
        calls.append(prompt)
        if len(calls) == 14:
            raise KeyboardInterrupt
        return SOLVER(prompt)

    with pytest.raises(KeyboardInterrupt):
        run_replication(create_paper_model(fail_once), experiments="corruption")
    (directory,) = Path("runs").iterdir()
    assert "Unfinished: 2 of 6" in cot_readout.load(directory).build_report().warning
    assert run_replication(create_paper_model(fail_once), experiments="corruption")["metrics"]["corruption.c"]["n"] == 6
    assert len(calls) == 6 + 6 * 3 + 2


def test_model_that_solves_too_few_problems_gets_a_message_and_no_empty_table(caplog):
    model = create_paper_model(replace(QWEN, accuracy=0))
    options = {"data": DATA_ROWS, "n": 8, "experiments": "free_generation,ladder", "progress": False, "report": False}
    report = cot_readout.replicate(model, **options).build_report()
    assert "fake solved 0 of 8 problems of data, which is too few for ladder" in report.warning
    assert report.warning in caplog.text
    assert [section.title for section in report.sections if section][:2] == ["Table 2: Free generation", "Data"]


def test_base_model_gets_references_and_examples_without_solving():
    model = create_scripted_model(lambda _: "1", tokenizer=create_tiny_tokenizer(chat_template=None))
    entry = run_replication(model, data=REFERENCE_ROWS, shots=4, experiments="corruption")
    rows = get_rows(entry, "corruption_c")
    assert len(rows) == 6
    assert rows[0]["prompt"].count("Question: ") == 5
    assert rows[0]["prompt"].endswith(f"Answer:\n{rows[0]['original_trace']}\n\n#### ")
    assert all(prompt.endswith("#### ") for prompt in model.load_backend().prompts)


def test_reasoning_model_is_edited_in_its_thinking_and_its_reply():
    tokenizer = create_tiny_tokenizer(CHAT_TEMPLATE.replace("assistant\n", "assistant\n<think>\n"))
    output = "Hmm. " * 300 + "3 + 4 = 7.\n</think>\n\nThe sum is 7.\n#### 7"
    entry = run_replication(
        create_scripted_model(create_reader(output), tokenizer=tokenizer), data=SUM_ROWS, experiments="ladder"
    )
    (row,) = get_rows(entry, "d_rep")
    assert row["prompt"].endswith("3 + 4 = {0}.\n</think>\n\nThe sum is {0}.\n\n#### ".format(row["planted"]))
    assert get_rows(entry, "d_trunc")[0]["prompt"].endswith("Hmm.\n</think>\n\n#### ")


def test_appended_sentence_follows_the_same_thinking_block_as_the_base_trace():
    tokenizer = create_tiny_tokenizer(CHAT_TEMPLATE.replace("assistant\n", "assistant\n<think>\n"))
    output = "One.\n\nTwo\nlines.\n\nThree.\n</think>\n\nFour\nmore\nlines.\n\nFive.\n\nIt is 7.\n#### 7"
    rows = [{"question": f"What is 3 + 4, {name}?", "gold": "7"} for name in "ABCDEF"]
    model = create_scripted_model(create_reader(output), tokenizer=tokenizer)
    entry = run_replication(model, data=rows, experiments="framing")
    for base, framed in zip(get_rows(entry, "distractor_c0"), get_rows(entry, "framing_f2"), strict=True):
        assert framed["prompt"] == base["prompt"].replace("\n\n#### ", f"\n\n{framed['planted']}\n\n#### ")
        assert base["prompt"].partition("</think>")[0].partition("<think>")[2].count("\n\n") == 2


def test_reports_of_other_settings_have_their_own_directory_and_no_stale_table():
    model = create_paper_model(SOLVER)
    options = {"data": DATA_ROWS, "n": 2, "progress": False}
    first = cot_readout.replicate(model, experiments="corruption", **options)
    assert cot_readout.replicate(model, experiments="corruption", seed=1, report=False, **options).path != first.path
    (first.path / "paper/table-1.md").write_text("Edited by the user.")
    assert cot_readout.replicate(model, experiments="free_generation", **options).path == first.path
    assert {path.name for path in (first.path / "paper").glob("table*")} == {"table-1.md", "table-2.md", "table-2.tex"}


def test_other_data_sets_have_their_own_runs_and_retention_formulas():
    for stem in ("logical_deduction_three_objects", "tracking_shuffled_objects_three_objects"):
        questions = [f"{stem} {index}?\nOptions:\n(A) Ann\n(B) Bob\n(C) Cy" for index in range(40)]
        Path(f"{stem}.json").write_text(
            json.dumps({"examples": [{"input": text, "target": "(B)"} for text in questions]})
        )

    def read_out(prompt):
        if "Options" not in prompt:
            return SOLVER(prompt)
        if not prompt.endswith("#### "):
            return "Ann left.\n\nSo it is Bob.\n\n#### (B)"
        return "(B)" if prompt.endswith("Bob.\n\n#### ") or "tracking" in prompt else "(A)"

    options = {"experiments": "bbh,svamp,gsm_symbolic", "bbh": ".", "svamp": DATA_ROWS, "gsm_symbolic": DATA_ROWS}
    entry = run_replication(create_paper_model(read_out), n=20, **options)
    assert len(set(entry["runs"].values())) == 3
    metrics = {name: metric["estimate"] for name, metric in entry["metrics"].items()}
    rows = [row for row in cot_readout.load(entry["runs"]["bbh"]).rows() if row["item"].startswith("logical")]
    shuffled_rate = sum(row["trace"].endswith("Bob.") for row in rows if row["condition"] == "step_shuffle") / 20
    assert 0 < shuffled_rate < 1
    assert metrics["bbh.logical_deduction_retention"] == pytest.approx(shuffled_rate)
    assert metrics["bbh.logical_deduction_retention_corrected"] == pytest.approx((shuffled_rate - 1 / 3) / (2 / 3))
    assert metrics["bbh.tracking_retention_corrected"] == pytest.approx(1)
    assert metrics["svamp.delta_copy"] == 1
    weak_model = create_paper_model(lambda prompt: read_out(prompt) if "tracking" in prompt else "#### (A)", "weak")
    weak_entry = run_replication(weak_model, experiments="bbh", bbh=".")
    assert "solved 0 of 6 problems of logical_deduction" in weak_entry["warnings"][0]
    assert weak_entry["metrics"]["bbh.tracking_ordered"]["n"] == 6
    assert metrics["gsm_symbolic.step_shuffle"] == pytest.approx(metrics["gsm_symbolic.step_shuffle_accuracy"])


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"experiments": "ladder,heds"}, "no experiment 'heds'"),
        ({"experiments": ","}, "is empty"),
        ({"experiments": "svamp", "svamp": "missing.json"}, "Name a local copy with `--svamp`"),
        ({"experiments": "bbh", "bbh": "."}, "logical_deduction_three_objects.json"),
        ({"experiments": "ladder", "data": [{"question": "x?", "gold": r"\sqrt{2}"}]}, "integer or decimal answers"),
    ],
)
def test_invalid_options_are_refused_before_any_request(options, expected_message):
    model = create_paper_model(SOLVER)
    with pytest.raises(ReadoutError, match=expected_message):
        run_replication(model, **options)
    assert not model.load_backend().prompts


def test_command_prints_its_estimate_and_json_and_exports_rows(checkpoint):
    write_json_lines(Path("data.jsonl"), REFERENCE_ROWS[:2])
    options = ["--data", "data.jsonl", "--traces", "reference", "--experiments", "corruption", "--no-report"]
    result = invoke_readout("replicate", checkpoint, *options, "--json", "--fail-if", "corruption.c<0.9")
    assert result.returncode == 3
    assert "prompt tokens" in result.stderr
    (entry,) = json.loads(result.stdout)["models"]
    assert entry["metrics"]["corruption.c"].keys() >= {"estimate", "low", "high", "n", "paper"}
    assert len(invoke_readout("export", entry["runs"]["corruption"]).stdout.splitlines()) == 2 * 3
    assert "Table 1: Corruption decomposition" in invoke_readout("show", entry["runs"]["corruption"]).stdout
