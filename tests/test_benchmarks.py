"""The benchmarks are too slow to run in tests, so this checks that they import against the current code."""

import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULE_NAMES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in (ROOT / "benchmarks").rglob("*.py")
    if path.stem != "__init__" and not path.stem.endswith("_peer")  # peers run in separate virtual environments
)


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_benchmark_imports_and_overrides_only_existing_methods(module_name):
    module = importlib.import_module(module_name)
    classes = [value for value in vars(module).values() if isinstance(value, type) and value.__module__ == module_name]
    for subclass in classes:
        for name, member in vars(subclass).items():
            if getattr(member, "__override__", False):
                assert any(hasattr(base, name) for base in subclass.__bases__), f"{subclass.__name__}.{name}"
