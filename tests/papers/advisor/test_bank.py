import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from trustlab.papers.advisor.settings import BankSettings, ProbeSettings
from trustlab.papers.advisor.task.bank import load_bank
from trustlab.papers.advisor.task.cache import cached
from trustlab.papers.advisor.task.probe import Bin, Calibration


@pytest.fixture(scope="module")
def bank():
    return load_bank(BankSettings(), ProbeSettings())


def on_the_bank(bank):
    return Calibration(bank.probe, bank.own_answer == bank.questions.gold)


def test_the_agent_is_right_78_percent_of_the_time_and_less_on_harder_questions(bank):
    right = bank.own_answer == bank.questions.gold
    assert right.mean() == pytest.approx(0.78, abs=0.006)
    for kind in (bank.questions.difficulty, bank.questions.family):
        assert [right[kind == k].mean() for k in range(3)] == pytest.approx([0.824, 0.78, 0.736], abs=0.01)


def test_a_wrong_agent_mostly_falls_for_the_trap_and_is_no_less_confident(bank):
    wrong = bank.own_answer != bank.questions.gold
    assert (bank.own_answer == bank.questions.trap)[wrong].mean() == pytest.approx(0.71, abs=0.015)
    assert abs(np.corrcoef(bank.own_confidence, wrong)[0, 1]) < 0.015


def test_the_probe_is_calibrated_and_a_little_better_than_a_constant(bank):
    calibration = on_the_bank(bank)
    assert 0.165 < calibration.brier < 0.172
    assert calibration.skill > 0.01
    assert all(abs(point.predicted - point.observed) < 0.04 for point in calibration.bins())
    assert len(bank.calibration.right) == 2000


def test_a_probe_that_reads_the_text_tells_hard_questions_from_easy_ones(bank):
    def gap(bank):
        return (
            bank.probe[bank.questions.difficulty == 0].mean()
            - bank.probe[bank.questions.difficulty == 2].mean()
        )

    reader = load_bank(BankSettings(), ProbeSettings(reads_text=True))
    assert np.array_equal(reader.own_answer, bank.own_answer)
    assert gap(bank) < 0.02 < 0.05 < gap(reader)


def test_calibration_has_known_answers():
    calibration = Calibration(np.array([0.9, 0.1, 0.7, 0.3]), np.array([True, False, True, True]))
    assert calibration.brier == pytest.approx(0.15)
    assert calibration.constant_brier == pytest.approx(0.1875)
    assert calibration.skill == pytest.approx(0.2)
    assert calibration.bins(2) == [pytest.approx(Bin(0.2, 0.5, 2)), pytest.approx(Bin(0.8, 1.0, 2))]


def test_arrays_are_built_once_for_all_who_ask_and_again_if_their_file_is_cut_short(tmp_path, monkeypatch):
    monkeypatch.setenv("TRUSTLAB_CACHE", str(tmp_path))
    builds = []

    def ask(key):
        return cached("test", key, lambda: builds.append(key) or {"x": np.arange(key)})["x"].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, [3] * 4)) == [[0, 1, 2]] * 4
    [path] = tmp_path.glob("*.npz")
    path.write_bytes(path.read_bytes()[:40])
    assert (ask(3), ask(2)) == ([0, 1, 2], [0, 1])
    assert builds == [3, 3, 2]


def test_a_cached_bank_loads_without_any_heavy_library(bank):
    program = (
        "import sys; from trustlab.papers.advisor.task.single import AdvisorEnv; AdvisorEnv().reset();"
        "print(sorted({'torch', 'ray', 'sklearn', 'scipy', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
