"""The report as one HTML file, which loads nothing and holds the files that it offers."""

import base64
import hashlib
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from trustlab import places
from trustlab.plugin.blocks import Chart, Section
from trustlab.report import account, fitting
from trustlab.report.runs import Runs
from trustlab.store.sweep import Sweep

MOST_BYTES = 4_000_000
"""Of the PDFs and text files in a page. The largest are only named."""
_TYPES = {"pdf": "application/pdf", "csv": "text/csv", "md": "text/markdown", "tex": "text/x-tex"}


def html(sweep: Sweep, sections: Sequence[Section], files: Mapping[str, bytes], runs: Runs) -> str:
    """`files` holds the figures and tables, by their paths in the sweep's folder."""
    folder = places.bundled("dashboards")
    templates = Environment(
        loader=FileSystemLoader(folder),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "kind": lambda block: type(block).__name__,
        "parts": fitting.parts,
        "base64": _base64,
    }
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}

    def picture(chart: Chart, end: str) -> dict[str, Any]:
        png = files[f"figures/{chart.name}{end}.png"]
        image = Image.open(io.BytesIO(png))
        dots = runs.dots(chart, json.loads(image.info["dots"]))
        return {"address": f"data:image/png;base64,{_base64(png)}", "size": image.size, "dots": dots}

    script = (folder / "report.js").read_text(encoding="utf-8")
    return templates.get_template("report.html.jinja").render(
        name=sweep.name,
        description=account.spec(sweep).get("description") or "",
        status=account.status(sweep),
        warnings=account.warnings(sweep),
        sections=sections,
        picture=picture,
        addresses=_addresses(files),
        runs=runs,
        script=script,
        script_digest=_base64(hashlib.sha256(script.encode()).digest()),
    )


def _addresses(files: Mapping[str, bytes]) -> dict[str, str]:
    found, room = {}, MOST_BYTES
    for name, content in sorted(files.items(), key=lambda file: len(file[1])):
        if (kind := _TYPES.get(name.rpartition(".")[2])) and (room := room - len(content)) >= 0:
            found[name] = f"data:{kind};base64,{_base64(content)}"
    return found


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
