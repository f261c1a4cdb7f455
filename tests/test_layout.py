import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import invarep

SOURCE = Path(invarep.__file__).parent
LAYERS = [
    {"__main__"},
    {"cli"},
    {"tracing", "paper", "distributed", "torch"},
    {"report"},
    {"frontier"},
    {"auditing"},
    {"estimators"},
    {"encoders", "predictors"},
    {"probing"},
    {"metrics"},
    {"fit"},
    {"models"},
    {"io"},
    {"data", "datasets"},
    {"criteria"},
    {"kernel"},
    {"_display", "_errors", "_files", "_typing"},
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
    assert upward("kernel", line)


@pytest.mark.parametrize(
    ("library", "allowed"),
    [
        ("torch", {"paper", "torch"}),
        ("dask", {"distributed"}),
        ("pandas", {"distributed"}),
        ("click", {"cli"}),
    ],
)
def test_a_library_stays_in_its_own_part(library, allowed):
    def uses(path):
        return any(name.partition(".")[0] == library for name in imports(path.read_bytes()))

    assert set(map(part_of, filter(uses, MODULES))) == allowed


def nodes(path):
    return ast.walk(ast.parse(path.read_bytes()))


def is_private(name):
    documented = name in ("_getframe", "_replace")  # by the standard library
    return name.startswith("_") and not name.endswith("__") and not documented


def foreign_privates(code, own):
    """Private members that are imported, or read from an object though not among `own`."""
    imported = (name.split(".") for name in imports(code))
    found = {name[-1] for name in imported if len(name) > 2 or name[0] != "invarep"}
    read = {node.attr for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Attribute)}
    return set(filter(is_private, found | (read - own)))


def members(path):
    """The names that a file defines."""
    for node in nodes(path):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            yield getattr(node, "id", None) or getattr(node, "attr", None)


def test_no_package_uses_the_private_members_of_another():
    own = defaultdict(set)
    for path in MODULES:
        own[part_of(path)].update(members(path))
    found = {str(path): foreign_privates(path.read_bytes(), own[part_of(path)]) for path in MODULES}
    assert not {path: names for path, names in found.items() if names}


@pytest.mark.parametrize("line", ["estimator._model", "from invarep.fit.dual import _softmax"])
def test_a_private_member_of_another_package_would_be_found(line):
    assert foreign_privates(line, own={"_other"})


def module_of(path):
    return ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")


def import_order(codes):
    """Sort modules so that each follows all that it imports, even lazily or only for its types."""

    def home(name):
        return name if name in codes else name.rpartition(".")[0]

    graph = {module: set(map(home, imports(code))) for module, code in codes.items()}
    return list(TopologicalSorter(graph).static_order())


def test_no_imports_run_in_a_circle():
    codes = {module_of(path): path.read_bytes() for path in MODULES}
    assert set(import_order(codes)) >= set(codes)


def test_a_circle_would_be_found():
    with pytest.raises(CycleError):
        import_order({"a": "from b import x", "b": "def f(): import a"})
