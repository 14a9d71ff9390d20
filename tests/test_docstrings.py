"""Every public class and function says what its arguments are and has an example, and every example works."""

import doctest
import inspect
import runpy
import shutil
from importlib import import_module
from pathlib import Path

import pytest

from tests.sweeps import trained

ROOT = Path(__file__).parent.parent
PUBLIC = runpy.run_path(ROOT / "docs/generate.py")["PUBLIC"]
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "trustlab").rglob("*.py"))
    if ">>> " in path.read_text()
]
QUICK = {
    "name": "quick",
    "env": "CartPole-v1",
    "train": {"steps": 2048},
    "seeds": 3,
    "arms": {"slow": {"agent.lr": 0.0001}, "fast": {"agent.lr": 0.001}},
}
"""The sweep that the example of `trustlab.run` trains, and that other examples open."""
GIVEN = {"StoredPolicy", "Sweep", "Verdicts"}
"""Classes that a user is given, and never makes."""


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    path = tmp_path_factory.mktemp("runs")
    trained(QUICK, path)
    return path


def is_ours(function):
    return Path(function.__code__.co_filename).is_relative_to(ROOT / "trustlab")


def public(module):
    module = import_module(module)
    members = (getattr(module, name) for name in module.__all__)
    return [each for each in members if inspect.isclass(each) or inspect.isfunction(each)]


@pytest.mark.parametrize("module", PUBLIC)
def test_public_names_have_an_example(module):
    assert [each.__name__ for each in public(module) if ">>> " not in (each.__doc__ or "")] == []


@pytest.mark.parametrize("module", PUBLIC)
def test_public_functions_and_methods_describe_their_arguments(module):
    undescribed = []
    for member in public(module):
        methods = [*vars(member).items()] if inspect.isclass(member) else [("", member)]
        for name, function in methods:
            function, makes = getattr(function, "__func__", function), name == "__init__"
            text = member.__doc__ if makes else function.__doc__
            hidden = member.__name__ in GIVEN if makes else name.startswith("_")
            if text and not hidden and inspect.isfunction(function) and is_ours(function):
                arguments = set(inspect.signature(function).parameters) - {"self", "cls"}
                undescribed += [(member.__name__, name, each) for each in arguments if f"{each}:" not in text]
    assert undescribed == []


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_work(module, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    examples = [each for each in doctest.DocTestFinder().find(import_module(module)) if each.examples]
    if any('"quick"' in each.docstring for each in examples):
        shutil.copytree(request.getfixturevalue("workspace"), tmp_path / "runs")
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for each in examples:
        runner.run(each)
    assert runner.tries and not runner.failures
