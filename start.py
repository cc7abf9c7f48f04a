"""Runs `readout` from a clone on Linux, macOS or Windows, after installing its dependencies into `.venv`.

Usage: python start.py [COMMAND ...]    The default command is `audit`.
"""

import os
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).resolve().parent
VENV_DIRECTORY = PROJECT_DIRECTORY / os.environ.get("VENV", ".venv")
BIN_DIRECTORY = VENV_DIRECTORY / ("Scripts" if sys.platform == "win32" else "bin")
DEPENDENCY_FILES = ("pyproject.toml", "constraints.txt")
COMMANDS_WITHOUT_MODEL = {"scan", "show", "report", "export", "conditions", "--help"}
MODEL_LIBRARIES = ("torch", "accelerate", "transformers")  # The dependencies that only commands with a model need.


def choose_torch_index_url(platform: str, has_nvidia_gpu: bool) -> str | None:
    """Return the URL of the PyTorch package index to install torch from, or None if PyPI's build is suitable.

    PyPI's torch includes gigabytes of CUDA libraries on Linux, and has no CUDA support on Windows.
    """
    if platform == "linux" and not has_nvidia_gpu:
        return "https://download.pytorch.org/whl/cpu"
    if platform == "win32" and has_nvidia_gpu:
        return "https://download.pytorch.org/whl/cu132"
    return None


def run_pip_install(*arguments: str, check: bool = True) -> bool:
    """Run `pip install` with `arguments` in the virtual environment, and return whether it succeeded.

    If `check` is True, a failure exits this script. Otherwise pip's error output is suppressed.
    """
    command = [str(BIN_DIRECTORY / "python"), "-m", "pip", "install", "--quiet", "-c", "constraints.txt", *arguments]
    stderr = None if check else subprocess.DEVNULL
    result = subprocess.run(command, cwd=PROJECT_DIRECTORY, stdout=sys.stderr, stderr=stderr)
    if check and result.returncode:
        sys.exit(f"`pip install` failed with exit status {result.returncode}. See its output above.")
    return result.returncode == 0


def is_up_to_date(stamp_path: Path) -> bool:
    """Return whether the stamp file of an installation exists and is no older than any of `DEPENDENCY_FILES`."""
    if not stamp_path.exists():
        return False
    return all(stamp_path.stat().st_mtime >= (PROJECT_DIRECTORY / name).stat().st_mtime for name in DEPENDENCY_FILES)


def install_with_model_libraries() -> None:
    """Install the project and all its dependencies, preferring the torch build that suits this machine."""
    index_url = choose_torch_index_url(sys.platform, has_nvidia_gpu=bool(shutil.which("nvidia-smi")))
    if index_url and not run_pip_install("torch", "--no-deps", "--index-url", index_url, "--retries", "0", check=False):
        print(f"Could not install torch from {index_url}. Using the default package index instead.", file=sys.stderr)
    run_pip_install("-e", ".")


def install_without_model_libraries() -> None:
    """Install the project and its dependencies, except those that only commands with a model need."""
    pyproject = tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text(encoding="utf-8"))
    requirements = pyproject["project"]["dependencies"]
    run_pip_install(*(requirement for requirement in requirements if not requirement.startswith(MODEL_LIBRARIES)))
    run_pip_install("--no-deps", "-e", ".")


def ensure_installed(needs_model: bool) -> None:
    """Create the virtual environment and install the project into it, unless that installation is up to date."""
    stamp_path = VENV_DIRECTORY / (".installed" if needs_model else ".installed-light")
    if is_up_to_date(stamp_path):
        return
    print(f"Installing into {VENV_DIRECTORY}. That takes a few minutes, once.", file=sys.stderr)
    if not BIN_DIRECTORY.exists():
        venv.create(VENV_DIRECTORY, with_pip=True, symlinks=sys.platform != "win32")
    if needs_model:
        install_with_model_libraries()
    else:
        install_without_model_libraries()
    stamp_path.touch()


def run_readout(arguments: list[str]) -> int:
    """Run `readout` with `arguments`, and return its exit status."""
    with subprocess.Popen([BIN_DIRECTORY / "readout", *arguments]) as process:
        while True:
            try:
                return process.wait()
            except KeyboardInterrupt:  # The child process also receives SIGINT. Wait while it saves its results.
                continue


def main() -> None:
    arguments = sys.argv[1:] or ["audit"]
    ensure_installed(needs_model=arguments[0] not in COMMANDS_WITHOUT_MODEL)
    sys.exit(run_readout(arguments))


if __name__ == "__main__":
    main()
