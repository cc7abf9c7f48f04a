"""Imports point one way, as docs/architecture.md says."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import cot_readout

SOURCE_DIRECTORY = Path(cot_readout.__file__).parent
LAYERS = [
    "errors",
    "hashing",
    "progress",
    "generation",
    "stats",
    "answers",
    "traces",
    "data",
    "conditions",
    "options",
    "config",
    "models",
    "engine",
    "backends",
    "ablation",
    "prompts",
    "storage",
    "reporting",
    "execution",
    "experiments",
    "integrations",
    "__init__",
    "cli",
    "__main__",
]


def get_module_name(path):
    return ".".join(path.relative_to(SOURCE_DIRECTORY.parent).with_suffix("").parts).removesuffix(".__init__")


MODULE_PATHS = {get_module_name(path): path for path in SOURCE_DIRECTORY.rglob("*.py")}


def find_imports(source, package):
    """Return the project modules that `source` imports, including lazy and type-checking imports."""
    imports = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imports.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                submodule = f"{parent}.{alias.name}"
                imports.add(submodule if submodule in MODULE_PATHS else parent)
    return imports & MODULE_PATHS.keys()


def get_layer_index(module):
    return LAYERS.index(f"{module}.__init__".split(".")[1])


@pytest.fixture(scope="module")
def import_graph():
    return {
        module: find_imports(path.read_text(encoding="utf-8"), get_module_name(path.with_name("__init__.py")))
        for module, path in MODULE_PATHS.items()
    }


@pytest.mark.parametrize(
    ("statement", "expected_module"),
    [
        ("import cot_readout.cli", "cot_readout.cli"),
        ("from cot_readout import cli", "cot_readout.cli"),
        ("from cot_readout import audit", "cot_readout"),
        ("from ..cli import app", "cot_readout.cli"),
        ("def main():\n    from cot_readout.cli import app", "cot_readout.cli"),
    ],
)
def test_find_imports_detects_every_import_form(statement, expected_module):
    assert find_imports(statement, "cot_readout.stats") == {expected_module}


def test_no_module_imports_a_higher_layer(import_graph):
    edges = [(module, imported) for module, imports in import_graph.items() for imported in imports]
    assert ("cot_readout.cli.options", "cot_readout.options") in edges
    assert [edge for edge in edges if get_layer_index(edge[0]) < get_layer_index(edge[1])] == []


def test_import_graph_has_no_cycle(import_graph):
    assert len(list(TopologicalSorter(import_graph).static_order())) == len(MODULE_PATHS)
