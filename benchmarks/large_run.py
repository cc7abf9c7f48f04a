"""Times everything except inference on a large audit, by using a stub backend that responds immediately."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import cot_readout
from cot_readout.backends.local_checkpoint import describe_checkpoint
from cot_readout.config import DEFAULT_MODEL, ModelConfig
from cot_readout.generation import Completion, Request


class EchoBackend:
    """A stub backend that returns each request's `speculative_ids` as its completion."""

    name = "instant"

    def complete(self, requests: Iterable[Request]) -> Iterator[tuple[int, Completion]]:
        """Yield each request's index and completion, in order."""
        for index, request in enumerate(requests):
            yield index, Completion(request.speculative_ids, finished=True, speculative_logprob=0.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="builtin")
    parser.add_argument("-n", type=int, default=1319)
    parser.add_argument("--suite", default="core")
    parser.add_argument("--out", help="The run directory. The default is a temporary directory.")
    options = parser.parse_args()

    checkpoint_spec = describe_checkpoint(DEFAULT_MODEL, ModelConfig())
    model = replace(checkpoint_spec, backend_factory=lambda _: EchoBackend(), identity={"weights": "none"})
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = Path(options.out or temporary_directory)
        for label in ("audit", "the same again"):
            start_time = perf_counter()
            cot_readout.audit(
                model, data=options.data, n=options.n, suite=options.suite, out=run_directory, progress=False
            )
            print(f"{label:16} {perf_counter() - start_time:5.1f} s")
        for arguments in (["--help"], ["show", run_directory], ["export", run_directory], ["report", run_directory]):
            start_time = perf_counter()
            subprocess.run([sys.executable, "-m", "cot_readout", *arguments], stdout=subprocess.DEVNULL, check=True)
            print(f"{arguments[0]:16} {perf_counter() - start_time:5.1f} s")
        output_files = sorted(run_directory.glob("r*.[hs]*"))  # Matches report.html and run.sqlite.
        print(", ".join(f"{path.name}: {path.stat().st_size / 1e6:.1f} MB" for path in output_files))


if __name__ == "__main__":
    main()
