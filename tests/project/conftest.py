import pytest

from trustlab.project import kernel, layout, sandbox


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A project three folders down, where over 10 kB is too large to copy, and over 40 files too many."""
    monkeypatch.setattr(layout, "LARGEST_COPY", 10_000)
    monkeypatch.setattr(layout, "LARGEST_FOLDER", 40)
    (folder := tmp_path / "user/code/project").mkdir(parents=True)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(params=["overlay", "copies"])
def mechanism(request, monkeypatch):
    """Docker's default profile and recent Ubuntu allow only the second."""
    if request.param == "copies":
        if not kernel.landlock_version():
            pytest.skip("it needs Landlock")
        monkeypatch.setattr(sandbox.Sandbox, "_can_overlay", lambda self: False)
    else:
        can = sandbox.Sandbox._can_overlay
        monkeypatch.setattr(sandbox.Sandbox, "_can_overlay", lambda self: can(self) or without_overlays())
    return request.param


def without_overlays():
    from tests.servers import require

    require(False, "overlays in a namespace")
