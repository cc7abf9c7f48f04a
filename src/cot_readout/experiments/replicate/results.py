"""The result of `replicate`: several models' metrics, with their JSON summary and their report files."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from cot_readout.experiments.base.description import format_command
from cot_readout.experiments.replicate.config import ReplicateConfig
from cot_readout.experiments.replicate.model_results import ModelResults
from cot_readout.experiments.replicate.sections import build_replication_report
from cot_readout.reporting.document import Report, Section
from cot_readout.storage.directory import REPORT_NAME

FILES_DIRECTORY_NAME = "paper"


@dataclass(frozen=True)
class Replication:
    """The results of the paper's experiments for one or more models.

    Attributes:
        models: The results of each model.
        path: The default directory of the report.
        arguments: The options that repeat the replication.
    """

    models: Sequence[ModelResults]
    path: Path
    arguments: Mapping[str, JsonValue]

    def summary(self) -> dict[str, Any]:
        """Return each model's runs, metrics and claims, as `readout replicate --json` prints them."""
        return {"models": [model.to_json() for model in self.models]}

    def build_report(self) -> Report:
        """Return the report with the paper's tables and figures."""
        report = build_replication_report(self.models)
        command = format_command("replicate", ReplicateConfig, self.arguments)
        return copy.replace(report, sections=[*report.sections, Section("Command", command=command, page_only=True)])

    def report(self, out: str | Path | None = None, figures: str | Path | None = None) -> Path:
        """Write the report as one HTML page and as LaTeX, Markdown and PDF files, and return the page's path.

        Args:
            out: The page's path. The default is `report.html` in `self.path`.
            figures: The directory of the other files. The default is `paper` in `self.path`.

        Raises:
            ReadoutError: A file cannot be written, or writing it would overwrite one of the user's files.
        """
        from cot_readout.reporting.files import export_document  # Lazy imports, because matplotlib loads slowly.
        from cot_readout.reporting.html import write_page

        report = self.build_report()
        page_path = Path(out or self.path / REPORT_NAME).expanduser()
        write_page([report], page_path, None, is_user_path=bool(out))
        export_document(report, Path(figures or self.path / FILES_DIRECTORY_NAME).expanduser(), "replication")
        return page_path
