"""`trustlab init`: a spec to start from."""

import json
import re
import textwrap
from pathlib import Path

from trustlab.errors import InputError
from trustlab.spec import wandb
from trustlab.spec.document import as_yaml
from trustlab.spec.load import bundled_sweeps, find, read
from trustlab.spec.schema import schema
from trustlab.spec.sections import check_name

SCHEMA_FILE = "trustlab.schema.json"

STARTER = """\
name: my-sweep
env:
  id: CartPole-v1     # any Gymnasium id, or module:Class for a class of yours beside this file
agent:
  preset: ppo         # further keys override the preset
  eval_every: 5000
  scale_actions: true # continuous actions are learnt from -1 to 1, and stretched to their bounds
# In its place, a script of yours, which is given further keys and the seed as flags:
# agent: {command: python train.py}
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


def write_starter(path: Path, source: str | None = None) -> None:
    """Writes the commented starter, or what `source` says, with the schema beside it for editors."""
    text = STARTER if source is None else _copy(find(source))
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


def _copy(source: Path) -> str:
    """A bundled sweep as it is written, or a W&B sweep file as a spec."""
    if source in bundled_sweeps().values():
        return source.read_text(encoding="utf-8")
    if not wandb.is_sweep_file((file := read(source)).value):
        raise InputError(f"{source} is neither a bundled sweep nor a W&B sweep file: copy a spec yourself")
    spec, remarks = wandb.convert(file)
    comments = "".join(
        f"# {line}\n" for remark in remarks for line in textwrap.wrap(remark, 105, subsequent_indent="  ")
    )
    return comments + as_yaml(spec.value | {"name": "name"})
