"""What a sweep leaves for its reader: the results, the report, and word of what went wrong."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from trustlab.digests import digest
from trustlab.errors import InputError
from trustlab.store import mirror
from trustlab.store.claim import claim
from trustlab.store.sweep import MANIFEST, Sweep
from trustlab.sweep.failures import site
from trustlab.sweep.progress import say

STAMP = ".report-of"
"""A digest of what the report was built from, so that running a finished sweep again needn't rebuild it."""


def write_outputs(sweep: Sweep, force: bool = False) -> None:
    sweep.write_results()
    sources = [(sweep.folder.read(name) or b"").decode() for name in (MANIFEST, "results.csv")]
    stamp = digest([sources, sweep.counts]).encode()
    if force or sweep.folder.read(STAMP) != stamp or "report.html" not in sweep.folder.names():
        from trustlab.report.build import build

        build(sweep)
        sweep.folder.write(STAMP, stamp)


def rebuild(sweep: Sweep) -> None:
    """`trustlab report`. MLflow follows, unless a driver is at work and will see to that."""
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
