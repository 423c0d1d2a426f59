import ast
import configparser
import subprocess
import sys
from pathlib import Path

import pytest

from vesselseg.cli.main import COMMANDS

ROOT = Path(__file__).parents[1]
STAGES = ["planners", "preprocessing", "trainers"]
# A part may import its own layer and those after it.
LAYERS = [
    {"cli", "__main__"},
    {"demo"},
    {"annotation", "report"},
    {"recipe"},
    {"trainers"},
    {"pretrained"},
    {"inference"},
    {"postprocessing"},
    {"nnunet"},
    {"preprocessing"},
    {"planners"},
    {"analysis", "classical", "networks", "phantoms"},
    {"datasets"},
    {"io"},
    {"geometry"},
    {"batch", "cluster", "errors", "plugins", "progress", "__init__", "__version__"},
]


def sources():
    """Each source file, by its path within the installed package."""
    inside = {path.relative_to(ROOT / "vesselseg"): path for path in (ROOT / "vesselseg").rglob("*.py")}
    return inside | {
        path.relative_to(ROOT): path for stage in STAGES for path in (ROOT / stage).rglob("*.py")
    }


def layer(part):
    return next(index for index, parts in enumerate(LAYERS) if part in parts)


def test_setup_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    assert set(setup["options"]["packages"].split()) == {
        ".".join(["vesselseg", *name.parent.parts]) for name in sources()
    }


def test_imports_run_one_way():
    upward = []
    for name, path in sources().items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for package, part, *_ in (f"{prefix}{alias.name}.".split(".") for alias in node.names):
                    own = "recipe" if name.name == "recipe.py" else Path(name.parts[0]).stem
                    if package == "vesselseg" and layer(part) < layer(own):
                        upward.append(f"{name} imports {part}")
    assert upward == []


def imported_by(code):
    script = f"import sys, atexit\natexit.register(lambda: print(*sys.modules))\n{code}"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stdout.split()
    )


@pytest.mark.parametrize("words", [[], *([name] for name in COMMANDS)])
def test_help_imports_nothing_heavy(words):
    modules = imported_by(f"from vesselseg.cli.main import main\nmain({[*words, '--help']})")
    assert "usage:" in modules
    assert not modules & {"numpy", "torch", "pydantic"}


def test_planning_needs_no_torch_and_prediction_no_training_library():
    assert not imported_by("from vesselseg import plan_and_preprocess") & {"torch", "SimpleITK", "pandas"}
    assert not imported_by("from vesselseg import predict") & {"SimpleITK", "pandas", "matplotlib", "skimage"}
