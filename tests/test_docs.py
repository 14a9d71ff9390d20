"""The manual's examples work, it builds as a site with sound links, and its generated pages are current."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from trustlab import cli
from trustlab.spec.load import load

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    return [text for marked, text in found if marked in language.split("|")]


def commands(page):
    lines = "\n".join(blocks(page, "sh|bash|")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("trustlab ")]


def test_the_generated_pages_are_current():
    for name, content in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert (ROOT / "docs" / name).read_text() == content, "run python docs/generate.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_specs_load_and_commands_parse(page, tmp_path):
    for text in blocks(page, "yaml"):
        if text.startswith("name: "):
            for data in re.findall(r"[\w-]+\.(?:csv|npz)", text):
                (tmp_path / data).touch()
            (tmp_path / "example.yaml").write_text(text)
            assert load(tmp_path / "example.yaml").arms
    for arguments in commands(page):
        cli.application().parse_args(arguments, print_error=False, exit_on_error=False)


def test_the_site_has_sound_links_and_loads_nothing_from_elsewhere(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "A sweep and its verdict" in (tmp_path / "index.html").read_text()
    assert "--keep-runs" in (tmp_path / "search/search_index.json").read_text()
    for page in tmp_path.rglob("*.html"):
        assert not re.findall(r'<(?:script|link|img)[^>]*"(?:https?:)?//[^>]*>', page.read_text()), page


@pytest.mark.slow
def test_the_tutorial_works_from_an_empty_folder(tmp_path, shared_ray, monkeypatch, capsys):
    """As written, but smaller. The guide's Python example then reads its last sweep."""
    page = ROOT / "docs/tutorial.md"
    smaller = {
        "steps: 10_000": "steps: 256",
        "{preset: ppo}": "{preset: ppo, rollout: 128}",
        "seeds: 3": "seeds: 1",
        "budget: 8": "budget: 3\n  finalists: 1\n  test_seeds: 2",
        "[100, 101, 102, 103, 104]": "[100, 101]",
        "seed=seed).learn": "seed=seed, n_steps=128).learn",
    }
    text = page.read_text()
    for written, small in smaller.items():
        assert written in text
        text = text.replace(written, small)
    for name, content in re.findall(r"as\s`(\w+\.\w+)`.*?```\w+\n(.*?)```", text, flags=re.DOTALL):
        (tmp_path / name).write_text(content)
    monkeypatch.chdir(tmp_path)

    for arguments in commands(page):
        command, bound, _ = cli.application().parse_args(arguments, exit_on_error=False)
        assert not command(*bound.args, **bound.kwargs)
        output = capsys.readouterr().out
    assert "tuned" in output and "stable-baselines3" in output
    assert load(tmp_path / "runs/tune/winner.yaml").arms
    assert next((tmp_path / "runs/versus/figures").glob("*.pdf")).read_bytes().startswith(b"%PDF")

    [example] = blocks(ROOT / "docs/guides/results.md", "python")
    exec(example, {})
    printed = capsys.readouterr().out
    assert "worst_return" in printed and -1 <= float(printed.splitlines()[-1].strip("[]")) <= 1
    assert (tmp_path / "curves.pdf").read_bytes().startswith(b"%PDF")
