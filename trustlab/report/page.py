"""The report as one HTML file, which loads nothing."""

import base64
from collections.abc import Mapping, Sequence

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from trustlab import places
from trustlab.plugin.blocks import Section
from trustlab.report import account, fitting
from trustlab.store.sweep import Sweep


def html(sweep: Sweep, sections: Sequence[Section], images: Mapping[str, bytes]) -> str:
    """`images` holds each chart's PNG, by its name."""
    templates = Environment(
        loader=FileSystemLoader(places.bundled("dashboards")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["kind"] = lambda block: type(block).__name__
    templates.filters["parts"] = fitting.parts
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return templates.get_template("report.html.jinja").render(
        name=sweep.name,
        description=sweep.manifest.spec.get("description") or "",
        status=account.status(sweep),
        warnings=account.warnings(sweep),
        sections=sections,
        images=images,
    )
