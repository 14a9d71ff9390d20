"""Links into the given folder each installed package that trustlab needs without its extras."""

import sys
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement


def needed(name: str, extra: str, seen: set[tuple[str, str]]) -> set[tuple[str, str]]:
    if (name, extra) not in seen:
        seen.add((name, extra))
        for requirement in map(Requirement, distribution(name).requires or ()):
            if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
                for part in ("", *requirement.extras):
                    needed(requirement.name, part, seen)
    return seen


packages = [distribution(name) for name in {name for name, _ in needed("trustlab", "", set())} - {"trustlab"}]
tops = {Path(package.locate_file(file.parts[0])) for package in packages for file in package.files}
for top in tops:
    if top.name not in ("..", "__pycache__"):
        Path(sys.argv[1], top.name).symlink_to(top)
