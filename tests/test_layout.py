import ast
from pathlib import Path

import pytest

import invarep

SOURCE = Path(invarep.__file__).parent
LAYERS = [
    {"__main__"},
    {"cli"},
    {"frontier", "paper", "distributed"},
    {"report"},
    {"evaluation"},
    {"estimators", "storage", "fitting"},
    {"probing"},
    {"metrics"},
    {"models"},
    {"io"},
    {"data", "datasets"},
    {"criteria"},
    {"core"},
    {"_display", "_errors", "_files", "_limits", "_typing"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
MODULES = sorted(set(SOURCE.rglob("*.py")) - {SOURCE / "__init__.py"})


def part_of(path):
    return path.relative_to(SOURCE).parts[0].removesuffix(".py")


def imports(code):
    """Every imported name in full, including those inside functions."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "relative imports would slip past these tests"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def upward(part, code):
    def depth(name):
        inner = name.partition(".")[2]
        return DEPTH.get(invarep._HOMES.get(inner, inner).partition(".")[0], DEPTH["cli"])

    ours = (name for name in imports(code) if name.partition(".")[0] == "invarep")
    return [name for name in ours if depth(name) < DEPTH[part]]


def test_imports_point_down_the_layers():
    found = {str(path): upward(part_of(path), path.read_bytes()) for path in MODULES}
    assert not {path: names for path, names in found.items() if names}


@pytest.mark.parametrize(
    "line", ["from invarep import audit", "import invarep", "def f(): import invarep.cli.app"]
)
def test_an_upward_import_would_be_found(line):
    assert upward("core", line)


@pytest.mark.parametrize(
    ("library", "allowed"),
    [
        ("torch", {"paper"}),
        ("dask", {"distributed"}),
        ("pandas", {"distributed"}),
        ("typer", {"cli"}),
    ],
)
def test_a_library_stays_in_its_own_part(library, allowed):
    def uses(path):
        return any(name.partition(".")[0] == library for name in imports(path.read_bytes()))

    assert set(map(part_of, filter(uses, MODULES))) == allowed
