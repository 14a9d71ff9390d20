"""The manual's examples work, its links lead somewhere, and its generated pages are current."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sweeps import command
from trustlab import cli
from trustlab.spec.load import load

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    return [text for marked, text in found if marked in language.split("|")]


def commands(page):
    lines = "\n".join(blocks(page, "sh|bash|")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("trustlab ")]


def test_the_generated_pages_are_current():
    for name, content in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert (ROOT / "docs" / name).read_text() == content, "run python docs/generate.py"


@each_page
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), flags=re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@each_page
def test_specs_load_and_commands_parse(page, tmp_path):
    for text in blocks(page, "yaml"):
        if text.startswith("name: "):
            for data in re.findall(r"[\w-]+\.(?:csv|npz)", text):
                (tmp_path / data).touch()
            (tmp_path / "example.yaml").write_text(text)
            assert load(tmp_path / "example.yaml").arms
    for arguments in commands(page):
        cli.application().parse_args(arguments, print_error=False, exit_on_error=False)


@pytest.mark.slow
def test_the_python_example_runs(tmp_path, shared_ray):
    [example] = blocks(ROOT / "docs/afterwards.md", "python")
    done = subprocess.run([sys.executable, "-c", example], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("0\n") and "worst_return" in done.stdout


@pytest.mark.slow
def test_the_first_sweep_works_from_an_empty_folder(tmp_path, shared_ray):
    """As written, but with a tenth of the steps."""
    page = ROOT / "docs/first-sweep.md"
    for name, text in re.findall(r"as `(\w+\.\w+)`.*?```\w+\n(.*?)```", page.read_text(), flags=re.DOTALL):
        (tmp_path / name).write_text(text.replace("steps: 10_000", "steps: 1000"))
    (tmp_path / "baseline.py").write_text((tmp_path / "baseline.py").read_text().replace("=500", "=100"))
    results = [command(*arguments, cwd=tmp_path) for arguments in commands(page)]
    assert [result.stderr for result in results if result.returncode] == []
    assert "stable-baselines3" in results[-1].stdout and load(tmp_path / "runs/tune/winner.yaml").arms
    assert next((tmp_path / "runs/versus/figures").glob("*.pdf")).read_bytes().startswith(b"%PDF")
