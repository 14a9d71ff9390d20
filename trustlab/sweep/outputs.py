"""What a sweep leaves for its reader: the results, the report, and word of what went wrong."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from trustlab.digests import digest
from trustlab.errors import InputError
from trustlab.store.claim import claim, holder
from trustlab.store.inventory import release_outputs
from trustlab.store.sweep import MANIFEST, Sweep
from trustlab.sweep.failures import site
from trustlab.sweep.progress import say

STAMP = ".report-of"
"""A digest of what the report was built from, which spares rebuilding it. Empty while it is being built."""


def write_outputs(sweep: Sweep, force: bool = False) -> None:
    results = sweep.results_text()
    stamp = digest([[(sweep.folder.read(MANIFEST) or b"").decode(), results], sweep.counts]).encode()
    current = not force and sweep.folder.read(STAMP) == stamp and "report.html" in sweep.folder.names()
    driver = holder(sweep.folder)
    alone = driver is None or driver.pid == os.getpid()
    if not current:
        sweep.folder.write(STAMP, b"")
        if alone:
            release_outputs(sweep.folder)
    sweep.folder.write("results.csv", results)
    if not current:
        from trustlab.report.build import build

        build(sweep)
        sweep.folder.write(STAMP, stamp)
        if driver and alone:
            sweep.take_inventory(())


def written(sweep: Sweep) -> bool:
    """False if a driver was killed before it had written the results and the report."""
    return (
        sweep.folder.read(STAMP) != b"" and sweep.folder.read("results.csv") == sweep.results_text().encode()
    )


def rebuild(sweep: Sweep) -> None:
    """`trustlab report`. MLflow follows, unless a driver is at work and will see to that."""
    from trustlab.store import mirror

    with ExitStack() as stack:
        with suppress(InputError):
            mirror.check(sweep.workspace)
            stack.enter_context(claim(sweep.folder, sweep.name))
            stack.enter_context(mirror.mirroring(sweep.workspace, sweep.name, say))
        write_outputs(sweep, force=True)


def failures(sweep: Sweep, errors: dict[str, str]) -> Iterator[str]:
    """Each cause once, with the runs that it struck. `errors` are by run id."""
    alike = defaultdict(list)
    for run, error in errors.items():
        alike[site(error)].append(run)
    for runs in alike.values():
        others = f" and {len(runs) - 1} more" if len(runs) > 1 else ""
        yield f"\n{sweep.run_name(runs[0])}{others} failed:\n{errors[runs[0]].rstrip()}\n"
