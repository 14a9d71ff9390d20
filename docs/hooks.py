"""MkDocs hooks that make pages of the README and the changelog, which lie one folder above the rest."""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: MkDocsConfig) -> None:
    for name in "README.md", "CHANGELOG.md":
        files.append(File.generated(config, name, abs_src_path=str(ROOT / name)))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Links are written for the repository, so those into `docs/` and out of it lose a step."""
    return re.sub(r"(?<=\]\()docs/|\.\./(?=(README|CHANGELOG)\.md)", "", markdown)
