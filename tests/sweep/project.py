"""A user's folder, in which commands run in the test's own process."""

import io
import warnings

import pytest
from rich.console import Console

from trustlab import cli
from trustlab.store.files import Folder
from trustlab.sweep.commands.status import show_status
from trustlab.sweep.driver import loop
from trustlab.sweep.worker.pack import train_here


def status(workspace, name=None):
    """What `trustlab status` shows, with single spaces."""
    show_status(Folder(workspace), name, Console(file=(shown := io.StringIO()), width=120))
    return " ".join(shown.getvalue().split())


class Project:
    """Runs the real driver, but trains in this process."""

    def __init__(self, folder, monkeypatch, capfd):
        self.folder, self.workspace, self.trained = folder, folder / "runs", 0
        self.monkeypatch, self.capfd = monkeypatch, capfd
        monkeypatch.chdir(folder)
        monkeypatch.setattr(loop._Driver, "train", lambda driver, _, stages: self.train(driver, stages))

    def train(self, driver, stages):
        for jobs in stages:
            self.trained += sum(job.effort > 0 for job in jobs)
            driver.failed |= train_here(driver.sweep, jobs)

    def command(self, *arguments):
        """Its exit status, and all that it said."""
        self.monkeypatch.setattr("sys.argv", ["trustlab", *arguments])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as exit:
            warnings.simplefilter("always")
            cli.main()
        return exit.value.code or 0, "".join(self.capfd.readouterr()) if self.capfd else ""

    def first(self, name, pattern):
        return min((self.workspace / name).glob(pattern))
