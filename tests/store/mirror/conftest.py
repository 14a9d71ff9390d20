import pytest

from tests.store.mirror.bench import Bench
from trustlab.store.mirror import background


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(background, "PAUSE", 0.05)
    monkeypatch.setattr(background, "NOTICE", 600)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture
def own(tmp_path):
    return Bench(tmp_path / "runs", tmp_path / "runs")


@pytest.fixture
def served(tmp_path, tracking_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_server.url)
    return Bench(tmp_path / "runs", tracking_server.url)


@pytest.fixture(params=["own", pytest.param("served", marks=pytest.mark.slow)])
def bench(request):
    return request.getfixturevalue(request.param)
