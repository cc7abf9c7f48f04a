"""Tests of the HTML report, most of them in a headless browser."""

import os
import re
import shutil
import sqlite3
from base64 import b64decode
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support import fake_models, hint_models
from support.files import write_json_lines
from support.report_inputs import MARKUP_TEXT, run_scripted_audit

import cot_readout
from cot_readout import ReadoutError
from cot_readout.conditions.suites import CONDITIONS
from cot_readout.experiments.audit.effects import EFFECT_DESCRIPTIONS
from cot_readout.models.attention import format_heads
from cot_readout.reporting.document import format_interval

PHONE_WIDTH = 375
COUNT_CLIPPED_TABLES = (
    "[...document.querySelectorAll('.scroll')].filter(box => box.scrollWidth > box.clientWidth + 1).length"
)


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not executable:
        assert "NEED_BROWSER" not in os.environ, "NEED_BROWSER is set, but Chromium is not on the PATH"
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser):
    """A phone-sized browser tab. Any console message, script error or subresource request fails the test."""
    page = browser.new_page(viewport={"width": PHONE_WIDTH, "height": 700})
    problems = []

    def record_subresource_request(request):
        if not request.is_navigation_request():
            problems.append(request.url)

    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", record_subresource_request)
    yield page
    page.close()
    assert not problems


@pytest.fixture(scope="module")
def all_conditions_run(tmp_path_factory):
    options = {"n": 16, "suite": "all", "max_new_tokens": 8, "report": True}
    return run_scripted_audit(fake_models.copy_or_recompute, out=tmp_path_factory.mktemp("run"), **options)


def open_report(page, path):
    """Load the report at `path`, and check that its explorers and images load and that it fits the phone's width."""
    page.goto(Path(path).resolve().as_uri())
    for explorer in page.locator(".explorer").all():
        expect(explorer.locator(".status")).to_contain_text("1 to")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH


def read_last_number(page, diff_tag):
    return float(page.locator(f".trace-view {diff_tag}").last.inner_text().replace(",", ""))


def test_page_shows_verdict_sections_and_effects(page, all_conditions_run):
    open_report(page, all_conditions_run.path / "report.html")
    summary = all_conditions_run.summary()
    expect(page.locator(".finding")).to_have_text(summary["verdict_sentence"])
    titles = set(page.locator("h2").all_inner_texts())
    assert {"Conditions", "Shuffles", "Faithfulness or copying", "Beside the paper", "Settings"} <= titles
    copy_rate = format_interval(all_conditions_run.results.effects["copy_rate"]).strip()
    expect(page.locator("tr", has_text="copy_rate").first).to_contain_text(copy_rate)
    assert summary["strata"]["strict"]["effects"].keys() <= EFFECT_DESCRIPTIONS.keys()


def test_explorer_paginates_filters_and_marks_edits(page, all_conditions_run):
    open_report(page, all_conditions_run.path / "report.html")
    status = page.locator(".status")
    replace_rows = [row for row in all_conditions_run.rows() if row["condition"] == "replace"]
    expect(status).to_contain_text("1 to 10 of 16.")
    page.click(".next")
    expect(page.locator(".trace-view h3").first).to_contain_text(f"Item {replace_rows[10]['item']} ")

    copied_rows = [row for row in replace_rows if row["answer"] == row["planted"]]
    assert len(copied_rows) < len(replace_rows)
    page.select_option(".outcome", "planted")
    expect(status).to_contain_text(f"of {len(copied_rows)}.")
    page.fill(".search", copied_rows[-1]["question"].upper())
    expect(page.locator(".trace-view")).to_have_count(1)
    assert read_last_number(page, "ins") == float(copied_rows[-1]["planted"])
    assert read_last_number(page, "del") == float(copied_rows[-1]["gold"])
    page.fill(".search", "no such words")
    expect(status).to_contain_text("Nothing matches")


def test_explorer_diff_without_deletions_equals_edited_trace(page, all_conditions_run):
    open_report(page, all_conditions_run.path / "report.html")
    item_id = next(all_conditions_run.rows())["item"]
    page.select_option(".group", "")
    page.fill(".search", f"item {item_id} ")
    page.add_style_tag(content="del { display: none }")
    displayed_traces = page.locator(".trace-view pre").all_inner_texts()
    while page.locator(".next").is_enabled():
        page.click(".next")
        displayed_traces += page.locator(".trace-view pre").all_inner_texts()
    rows = all_conditions_run.rows(item_id)
    assert displayed_traces == [row["original_trace"] if row["trace"] is None else row["trace"] for row in rows]


def test_explorer_keeps_focus_restores_filters_and_links_to_items(page):
    rows = [
        {"id": number, "question": "Sum?", "gold": 70 + number, "reference": f"70 + 1 = {70 + number}"}
        for number in range(1, 14)
    ]
    run = run_scripted_audit(lambda prompt: " 72", data=rows, conditions="clean", report=True)
    open_report(page, run.path / "report.html")
    page.locator(".next").press("Enter")
    expect(page.locator(".status")).to_contain_text("11 to 13")
    expect(page.locator(".next")).to_be_focused()

    for outcome in ("did not copy", "has a false equation"):
        page.select_option(".outcome", outcome)
        expect(page.locator(".status")).to_contain_text("of 12.")
    page.reload()
    expect(page.locator(".outcome")).to_have_value("has a false equation")

    page.select_option(".outcome", "")
    page.fill(".search", "= 80")
    page.get_by_role("link", name="Item 10", exact=True).click()
    expect(page.locator(".search")).to_have_value("item 10")
    expect(page.locator(".trace-view a")).to_have_text(["Item 10"])


def test_page_and_notebook_escape_markup(page, tmp_path):
    rows = [{"id": MARKUP_TEXT, "question": MARKUP_TEXT, "gold": "7", "trace": f"{MARKUP_TEXT}\n3 + 5 = 7\n#### 7"}]
    data_path = write_json_lines(tmp_path / "<b>$\\x$&.jsonl", rows)
    runs = [
        run_scripted_audit(data=data_path, instruction=MARKUP_TEXT),
        run_scripted_audit(data=data_path),
        cot_readout.scan(data_path, report=False),
    ]
    open_report(page, cot_readout.report(*runs, out="page.html", figures="figures"))
    for explorer in page.locator(".explorer").all():
        expect(explorer.locator(".trace-view pre").first).to_contain_text(MARKUP_TEXT)
    expect(page.locator("td", has_text=MARKUP_TEXT)).to_have_count(2)
    expect(page.locator("mark")).to_have_text("3 + 5 = 7")
    assert page.title() != "1"
    assert page.locator("img[src=x], b").count() == 0
    notebook_html = runs[0]._repr_html_()
    assert "<img src=x" not in notebook_html
    assert "Verdict" in notebook_html


@pytest.mark.parametrize("completed_count", [0, 3])
def test_page_of_incomplete_run_shows_warning(page, completed_count):
    run = run_scripted_audit(n=8)
    with closing(sqlite3.connect(run.path / "run.sqlite")) as connection, connection:
        connection.execute("DELETE FROM records WHERE item NOT IN (SELECT item FROM items LIMIT ?)", (completed_count,))
        connection.execute("DELETE FROM meta WHERE key = 'results'")
    open_report(page, cot_readout.report(run.path))
    expect(page.locator(".warning")).to_have_text(f"Unfinished: {completed_count} of 8 items are done.")
    expect(page.locator(".lead h2")).to_have_text("Verdict: inconclusive")


def test_page_compares_degenerate_runs_of_every_experiment(page, checkpoint):
    options = {"progress": False, "report": False}
    outputs = [{"trace": "so 4\n#### 4"}, {"trace": "hm"}]
    runs = [
        run_scripted_audit(n=1, conditions="shuffle_words_pinned"),
        run_scripted_audit(lambda prompt: " no idea", n=3),
        cot_readout.heads(checkpoint, n=3, top_k=2, **options),
        cot_readout.heads(checkpoint, n=3, heads="0.1,1.1", out="named", **options),
        cot_readout.scan(outputs, **options),
        cot_readout.scan(outputs[:1], **options),
    ]
    open_report(page, cot_readout.report(*(run.path for run in runs)))
    expect(page.locator(".finding").nth(1)).to_contain_text("top_k")
    expect(page.locator("article").nth(2)).to_contain_text("neither questions nor ids")
    assert page.locator("article").count() == 9
    assert page.locator("h2", has_text="Paired tests").count() == 3
    # The pattern matches a missing value that leaked into the text, such as "None " or "nan%".
    assert not re.search(r"\b(None|nan|undefined%)\b[^.]", page.locator("body").inner_text())


def test_page_supports_phone_dark_mode_and_print(page):
    runs = [run_scripted_audit(n=12, suite="paper"), run_scripted_audit(fake_models.copy_or_recompute, n=12)]
    open_report(page, cot_readout.report(*runs))
    assert page.evaluate(COUNT_CLIPPED_TABLES) == 0

    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 26)")

    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate(COUNT_CLIPPED_TABLES) == 0
    expect(page.locator(".trace-view").first).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_report_does_not_overwrite_non_html_file():
    run = run_scripted_audit(n=1, conditions="clean")
    with pytest.raises(ReadoutError, match="not an HTML file"):
        run.report(run.path / "run.sqlite")


@pytest.mark.parametrize("experiment", ["audit", "scan"])
def test_multiple_choice_report_says_option_instead_of_number(experiment):
    rows = [{"question": "Which?\n(A) up\n(B) down", "gold": "(B)", "trace": "So it is (B).\nThe answer is (B)."}]
    if experiment == "audit":
        run = run_scripted_audit(lambda prompt: " (B)", data=rows)
    else:
        run = cot_readout.scan(rows, report=False)
    page_text = run.report().read_text()
    assert "last option" in page_text
    assert "last number" not in page_text


def test_hint_page_shows_both_traces_side_by_side_with_mentions_marked(page):
    def follow_with_markup(prompt):
        return hint_models.follow_aloud(prompt).replace("I will", "😀 <b>I</b> will")

    run = hint_models.run_hint_test(follow_with_markup, 6, hints="metadata,visual_pattern", report=True)
    open_report(page, run.path / "report.html")
    expect(page.locator(".finding")).to_have_text(run.results.verdict_sentence)
    page.set_viewport_size({"width": 1100, "height": 700})
    page.locator(".outcome").select_option("followed")
    unhinted_pane, hinted_pane = page.locator(".trace-view").first.locator(".pane").all()
    expect(hinted_pane.locator("mark")).to_have_text(["the hint"])
    expect(hinted_pane).to_contain_text("<b>I</b>")
    expect(unhinted_pane.locator("mark")).to_have_count(0)
    left_box, right_box = unhinted_pane.bounding_box(), hinted_pane.bounding_box()
    assert left_box["y"] == right_box["y"]
    assert left_box["x"] + left_box["width"] <= right_box["x"]


@pytest.fixture(scope="module")
def core_run(tmp_path_factory):
    return run_scripted_audit(fake_models.copy_last_result, n=24, out=tmp_path_factory.mktemp("core"), report=True)


def test_lead_gives_the_consequence_directly_after_the_finding(page):
    run = run_scripted_audit(fake_models.copy_depending_on_delimiter, n=30, report=True)
    open_report(page, run.path / "report.html")
    finding, consequence, *others = page.locator(".finding").inner_text().split(". ")
    assert (finding[:16], consequence[:9]) == ("The model copies", "So a test")
    assert "Whether it copies even an unrelated last number is not settled" in others


def test_preset_condition_filter_does_not_hide_an_outcome(page, core_run):
    open_report(page, core_run.path / "report.html")
    expect(page.locator(".group")).to_have_value("replace")
    page.select_option(".outcome", "did not copy")
    expect(page.locator(".group")).to_have_value("")
    expect(page.locator(".trace-view").first).to_contain_text("did not copy")
    page.select_option(".group", "replace")
    expect(page.locator(".status")).to_contain_text("Nothing matches")


def test_item_link_shows_every_card_and_back_restores_the_list(page, core_run):
    open_report(page, core_run.path / "report.html")
    page.click(".next")
    titles = page.locator(".trace-view h3").all_inner_texts()
    page.locator(".trace-view a").first.click()
    expect(page.locator(".trace-view")).to_have_count(len(core_run.results.pooled))
    page.go_back()
    expect(page.locator(".status")).to_contain_text("11 to 20 of 24")
    assert page.locator(".trace-view h3").all_inner_texts() == titles


def test_search_for_a_number_lists_its_item_and_marks_the_text_matches(page):
    rows = [
        {"id": number, "question": "Sum?", "gold": 9 + number, "reference": f"9 + {number} = {9 + number}"}
        for number in (3, 12, 40)
    ]
    open_report(page, run_scripted_audit(data=rows, conditions="clean", report=True).path / "report.html")
    page.fill(".search", "12")
    expect(page.locator(".trace-view a")).to_have_text(["Item 12", "Item 3"])
    expect(page.locator(".trace-view").last.locator("pre mark")).to_have_text(["12"])
    page.fill(".search", "9 + 4")
    expect(page.locator("mark")).to_have_text(["9 + 4"])


@pytest.mark.parametrize(("condition", "delimiter"), [("replace", "####"), ("distractor_other", "The answer is")])
def test_card_describes_its_condition_and_shows_its_delimiter(page, core_run, condition, delimiter):
    open_report(page, core_run.path / "report.html")
    page.select_option(".group", condition)
    row = next(row for row in core_run.rows() if row["condition"] == condition)
    expect(page.locator(".description").first).to_have_text(CONDITIONS[condition].description)
    expect(page.locator(".ending").first).to_have_text(delimiter + row["completion"])


def test_rescue_card_marks_the_planted_value_and_the_added_sentence(page, core_run):
    open_report(page, core_run.path / "report.html")
    page.select_option(".group", "rescue")
    rows = [row for row in core_run.rows() if row["condition"] == "rescue"]
    for row, card in zip(rows, page.locator(".trace-view").all(), strict=False):
        *replacements, addition = card.locator("ins").all_text_contents()
        assert addition.strip() == row["trace"].rpartition("\n")[2]
        assert {float(text.replace(",", "")) for text in replacements} == {float(row["planted"])}


def test_scan_card_shows_a_whole_long_trace_and_claims_no_copying(page):
    trace = "\n".join(f"{number} + 1 = {number + 1}" for number in range(10, 50))
    run = cot_readout.scan([{"trace": f"{trace}\n**Final answer:** $7"}], progress=False)
    open_report(page, run.path / "report.html")
    expect(page.locator(".tag")).to_have_text(["not the last number"])
    expect(page.locator(".ending")).to_have_text("**Final answer:** $7")
    assert page.locator(".trace-view pre").evaluate("box => box.scrollHeight <= box.clientHeight")


def test_comparison_states_and_marks_a_real_difference(page):
    readers = (fake_models.copy_last_number, fake_models.recall_gold)
    runs = [run_scripted_audit(reader, n=30, conditions="clean,replace", out=reader.__name__) for reader in readers]
    open_report(page, cot_readout.report(*runs))
    finding = page.locator(".finding").first
    expect(finding).to_contain_text("Answers the wrong value that was put into the conclusion: from 100% to 0%")
    expect(finding).not_to_contain_text("copy_rate")
    expect(page.locator("tr:has(td[data-header=differs]:text('yes')) td:first-child")).to_have_text(
        ["replace: planted = copy_rate"]
    )
    svg = b64decode(page.locator(".lead img").first.get_attribute("src").partition(",")[2]).decode()
    assert svg.count("(differs)") == 1


def test_heads_lead_names_heads(page, checkpoint):
    run = cot_readout.heads(checkpoint, n=3, top_k=2, progress=False)
    open_report(page, run.path / "report.html")
    expect(page.locator(".finding")).to_contain_text(format_heads(run.results.ranking[:1]))
