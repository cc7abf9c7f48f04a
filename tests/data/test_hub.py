"""Loading of datasets by hub name."""

import os

import datasets
import pytest
from support.commands import run_readout

from cot_readout.data.sources import load_data


@pytest.mark.parametrize(
    ("name", "expected_arguments", "row"),
    [
        ("gsm8k", ("openai/gsm8k", "main", "test"), {"question": "Q?", "answer": "3 + 4 = 7\n#### 7"}),
        ("math500", ("HuggingFaceH4/MATH-500", None, "test"), {"problem": "Q?", "answer": "7", "unique_id": "a"}),
        ("aime24", ("HuggingFaceH4/aime_2024", None, "train"), {"problem": "Q?", "answer": "007", "solution": "..."}),
        ("mgsm:de", ("juletxara/mgsm", "de", "test"), {"question": "Q?", "answer": None, "answer_number": 7}),
        ("some/data:train", ("some/data", None, "train"), {"question": "Q?", "answer": "7"}),
        ("some/data:hard:test", ("some/data", "hard", "test"), {"question": "Q?", "answer": "7"}),
        ("bbh:object_counting", ("SaylorTwift/bbh", "object_counting", "test"), {"input": "Q?", "target": "7"}),
        (
            "gsm-symbolic:p1",
            ("apple/GSM-Symbolic", "p1", "test"),
            {"id": 3, "instance": 0, "original_id": 9, "question": "Q?", "answer": "#### 7"},
        ),
    ],
)
def test_name_resolves_to_repository_configuration_and_split(monkeypatch, name, expected_arguments, row):
    calls = []

    def load_dataset(repository, configuration, split):
        calls.append((repository, configuration, split))
        return datasets.Dataset.from_list([row])

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    items = load_data(name).items
    assert calls == [expected_arguments]
    assert [(item.question, item.gold) for item in items] == [("Q?", "7")]


def test_offline_error_suggests_local_copy(tmp_path):
    # This test needs a subprocess, because `datasets` reads these variables at import time.
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    result = run_readout("audit", "--data", "gsm8k", env=environment)
    assert result.returncode == 1
    assert "local copy" in result.stderr
    assert "Traceback" not in result.stderr
