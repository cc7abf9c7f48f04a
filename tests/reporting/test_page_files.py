"""Tests that a report replaces only pages that cot-readout wrote."""

from pathlib import Path

import pytest
from support import fake_models
from support.scripted_audits import audit_fake_model

import cot_readout
from cot_readout import ReadoutError
from cot_readout.reporting.document import Report, Section
from cot_readout.reporting.html import write_page
from cot_readout.reporting.page_files import remove_generated_page

PAGE_PATH = Path("report.html")
USER_PAGE = "<!doctype html><p>My notes on cot-readout</p>"


def write_report(title="First", **options):
    write_page([Report(title, "", Section("Finding", "None."), [], None)], PAGE_PATH, None, **options)


@pytest.mark.parametrize("has_checksum", [True, False])
def test_generated_page_is_replaced(has_checksum):
    write_report()
    if not has_checksum:  # The format of releases up to 0.6.0.
        PAGE_PATH.write_bytes(PAGE_PATH.read_bytes().rpartition(b"\n<!--")[0])
    write_report("Second")
    assert "<h1>Second</h1>" in PAGE_PATH.read_text()


def test_modified_page_is_not_replaced():
    write_report()
    PAGE_PATH.write_text(PAGE_PATH.read_text().replace("None.", "My notes."))
    with pytest.raises(ReadoutError, match="was modified since"):
        write_report()


def test_page_that_the_user_named_is_replaced():
    PAGE_PATH.write_text(USER_PAGE)
    write_report(is_user_path=True)
    assert "<h1>First</h1>" in PAGE_PATH.read_text()


def test_only_generated_page_is_removed():
    write_report()
    remove_generated_page(PAGE_PATH)
    assert not PAGE_PATH.exists()
    PAGE_PATH.write_text(USER_PAGE)
    remove_generated_page(PAGE_PATH)
    assert PAGE_PATH.exists()


def test_track_rejects_user_page_before_any_audit():
    PAGE_PATH.write_text(USER_PAGE)
    with pytest.raises(ReadoutError, match=r"would overwrite report\.html"):
        cot_readout.track(Path("missing-model").resolve(), out=".")


def test_comparison_keeps_user_page():
    runs = [audit_fake_model(fake_models.copy_last_number, n=1, conditions="clean", out=name) for name in "ab"]
    Path("comparison.html").write_text(USER_PAGE)
    with pytest.raises(ReadoutError, match=r"would overwrite comparison\.html"):
        cot_readout.report(*runs)
