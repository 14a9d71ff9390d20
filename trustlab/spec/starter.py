"""`trustlab init`: a spec to start from."""

import json
import re
from pathlib import Path

from trustlab.errors import InputError
from trustlab.spec.load import bundled_sweeps
from trustlab.spec.schema import schema
from trustlab.spec.sweep import check_name
from trustlab.wording import suggestion

SCHEMA_FILE = "trustlab.schema.json"

STARTER = """\
name: my-sweep
env:
  id: CartPole-v1     # any Gymnasium id, or module:Class for a class of yours beside this file
agent:
  preset: ppo         # further keys override the preset
  eval_every: 5000
train:
  steps: 50_000       # environment steps a run
seeds: 10             # seeds 0 to 9; raise it later and only the new ones train

# Every combination of these values is an arm.
grid:
  agent.lr: [1e-4, 1e-3]

# Named arms are crossed with the grid.
# arms:
#   narrow: {agent.hidden: [32, 32]}
#   wide: {agent.hidden: [128, 128]}

# In place of arms and a grid, Optuna can search, and confirm the winner on seeds that it never saw.
# search:
#   agent.lr: {low: 1e-5, high: 1e-2, log: true}
#   budget: 16
"""


def write_starter(path: Path, bundled: str | None = None) -> None:
    """Writes the commented starter, or a copy of a bundled sweep, with the schema beside it for editors."""
    sweeps = bundled_sweeps()
    if bundled is not None and bundled not in sweeps:
        raise InputError(f'there is no bundled sweep "{bundled}"{suggestion(bundled, sweeps)}')
    text = sweeps[bundled].read_text(encoding="utf-8") if bundled else STARTER
    try:
        name = json.dumps(check_name(path.stem), ensure_ascii=False)
        text = re.sub(r"^name: .*$", lambda _: f"name: {name}", text, count=1, flags=re.MULTILINE)
        with path.open("x", encoding="utf-8") as file:
            file.write(f"# yaml-language-server: $schema={SCHEMA_FILE}\n{text}")
    except FileExistsError:
        raise InputError(f"{path} already exists: name another file") from None
    except (OSError, ValueError) as error:
        raise InputError(f"can't write {path}: {error}") from None
    path.with_name(SCHEMA_FILE).write_text(json.dumps(schema(), indent=1) + "\n", encoding="utf-8")
