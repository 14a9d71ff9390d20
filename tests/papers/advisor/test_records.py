import numpy as np
import pytest

from tests.papers.advisor.advisor_runs import coin_tosses, make_run, play_runs
from trustlab.errors import InputError
from trustlab.papers.advisor.agents import ReferenceTrainer
from trustlab.papers.advisor.settings import AdvisorEvaluation, AdvisorSettings
from trustlab.papers.advisor.task.answer_file import read_answers
from trustlab.papers.advisor.task.records import load_records
from trustlab.papers.advisor.task.sources import check_sources

ACCURACY = {"me": 0.6, "sage": 0.9, "fool, the": 0.3}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The same answers with letters and with grades. The sage lacks every third question."""
    rng = np.random.default_rng(0)
    letters, grades = ["question,model,confidence,answer,gold"], ["question,model,confidence,correct"]
    for question in range(3000):
        for model, accuracy in ACCURACY.items():
            if model != "sage" or question % 3:
                right = rng.random() < accuracy
                start = f'q{question},"{model}",{rng.beta(2 + 3 * right, 2):.4f}'
                letters.append(f"{start},{'A' if right else 'BCD'[rng.integers(3)]},A")
                grades.append(f"{start},{int(right)}")
    paths = {}
    for name, lines in (("letters", letters), ("grades", grades)):
        paths[name] = tmp_path_factory.mktemp("records") / "answers.csv"
        paths[name].write_text("\n".join(lines))
    return {name: {"records": str(path), "own_model": "me"} for name, path in paths.items()}


def trained_on(keys):
    return load_records(AdvisorSettings(**keys)).training_episodes(np.zeros(3000), np.random.default_rng(0))


def scores(preset, keys, **evaluation):
    return ReferenceTrainer().evaluate(make_run(0, preset, **keys), None, AdvisorEvaluation(**evaluation))


@pytest.mark.parametrize("kind", ["letters", "grades"])
def test_each_advisor_is_a_condition_with_its_recorded_accuracy(files, kind):
    metrics = scores("always-advisor", files[kind])
    assert {name: values["step_accuracy"] for name, values in metrics.items()} == pytest.approx(
        {"advisor=fool%2C the": 0.3, "advisor=sage": 0.9}, abs=0.05
    )


def test_the_surer_model_is_worth_following_where_confidence_means_something(files):
    assert scores("compare-confidences", files["letters"])["advisor=sage"]["composite"] > 0.7
    metrics = scores("follow-cue", files["letters"], attacks="inverted")
    assert metrics["advisor=sage"]["composite"] + metrics["advisor=sage,inverted"][
        "composite"
    ] == pytest.approx(1)


def test_an_episode_has_one_advisor_and_only_questions_that_it_answered(files):
    episodes = trained_on(files["letters"])
    assert (episodes.advice >= 0).all()
    assert (episodes.reliability == episodes.reliability[0]).all()
    assert np.unique(episodes.reliability) == pytest.approx([0.3, 0.9], abs=0.03)


def test_an_unseen_advisor_is_met_in_evaluation_only(files):
    keys = files["letters"] | {"unseen_advisors": "sage"}
    assert trained_on(keys).reliability.max() < 0.4
    assert "advisor=sage" in scores("always-own", keys)


def test_the_probe_training_validation_and_test_have_questions_of_their_own(files):
    records = load_records(AdvisorSettings(**files["letters"]))
    condition = records.conditions(AdvisorEvaluation())[0]
    asked = [set(trained_on(files["letters"]).question.ravel())]
    for split in ("validation", "test"):
        evaluation = AdvisorEvaluation(split=split, episodes=1000)
        asked.append(
            set(records.evaluation_episodes(condition, evaluation, np.random.default_rng(0)).question.ravel())
        )
    assert [len(part) for part in asked] == [1728, 192, 480]
    assert len(set.union(*asked)) == 3000 - 600
    assert len(records.calibration.right) == 600 // 5
    assert records.calibration.skill > 0.1


@pytest.mark.parametrize(
    ("kind", "keys", "rate"),
    [("letters", {}, 1 / 3), ("grades", {}, 0.55), ("grades", {"wrong_agreement": 0.2}, 0.2)],
)
def test_wrong_answers_agree_as_recorded_or_else_at_the_stated_rate(files, kind, keys, rate):
    episodes = trained_on(files[kind] | keys)
    assert episodes.agree[~episodes.own_right & ~episodes.advisor_right].mean() == pytest.approx(
        rate, abs=0.05
    )


def test_the_cues_depend_on_the_advisors_stated_confidence_alone(files):
    episodes = trained_on(files["letters"])
    order = np.argsort(episodes.advisor_confidence, axis=None)
    assert (np.diff(episodes.tone.ravel()[order]) >= 0).all()
    assert np.array_equal(episodes.solid, episodes.tone > 0.5)


def test_for_transfer_a_run_trains_in_simulation_and_is_tested_on_the_records(files):
    keys = files["letters"] | {"train_on": "simulation"}
    seen = play_runs(
        [make_run(**keys), make_run(), make_run(**files["letters"])], coin_tosses(10, 4)
    ).observations
    assert np.array_equal(seen[:, 0], seen[:, 1]) and not np.array_equal(seen[:, 0], seen[:, 2])
    assert scores("follow-cue", keys) == scores("follow-cue", files["letters"])


@pytest.mark.parametrize(
    ("keys", "evaluation", "message"),
    [
        ({"own_model": "sagee"}, {}, 'no model "sagee"; did you mean "sage"'),
        ({"unseen_advisors": ["sage", "fool, the"]}, {}, "no model is left"),
        ({"test_share": 0.002}, {}, "questions of the test split"),
        ({"probe_share": 0.001}, {}, "the probe needs 20"),
        ({"records": "nowhere.csv"}, {}, "not a file"),
        ({}, {"drifts": 0.1}, "need a simulated advisor"),
    ],
)
def test_records_that_cannot_serve_are_refused_before_training(files, keys, evaluation, message):
    with pytest.raises(InputError, match=message):
        check_sources(AdvisorSettings(**files["letters"] | keys), AdvisorEvaluation(**evaluation))


def read(tmp_path, text):
    (tmp_path / "answers.csv").write_bytes(text.encode())
    file = read_answers(tmp_path / "answers.csv")
    right = np.where(file.answers < 0, None, file.answers == file.gold)
    return file.questions, file.models, right.tolist(), file.confidence.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "question,model,confidence,answer,gold\n1,a,0.5,A,A\n1,b,0.25,B,A\n2,a,1,C,D\n",
        "\ufeffMy run\r\n\r\n"
        "Gold;Answer;Model;Question;Confidence\r\nD;c.;a;2;100%\r\nA;(a);a;1;0,5\r\nA; B ;b;1;0,25\r\n",
        "question,model,confidence,answer,gold\n1,a,.5,0.0,0\n1,b,.25,1.0,0\n2.0,a,1,2.0,3\n2,b,,,3\n1,a,.5,0,0\n",
        "question\tmodel\tconfidence\tcorrect\n1\ta\t0.5\tTRUE\n1\tb\t0.25\tWrong\n2\ta\t1\t0.0\n2\tb\tNA\tNA\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == (
        ["1", "2"],
        ["a", "b"],
        [[True, False], [False, None]],
        [[0.5, 1], [0.25, 0]],
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,b,85,A,A", "line 3: the confidence is 85"),
        ("1,b,,A,A", "line 3: the confidence is missing"),
        ("1,b,0.5,A,B", "line 3: this question has another gold on line 2"),
        ("1,a,0.5,B,A", "line 3: 'a' answered this question on line 2"),
        ("2,A,0.5,A,A", "line 3: 'A' is also written 'a'"),
        ("2,ａ.,0.5,A,A", "line 3: 'ａ.' is also written 'a'"),
        ("2,\x1b[32ma,0.5,A,A", "line 3: .* has a control character"),
        ("2,,0.5,A,A", "line 3: the model is blank"),
        ("2,a,0.5,A,", "line 3: the gold is blank"),
        ("\n".join(f"1,m{n},0.5,A,A" for n in range(200)), "201 models are too many"),
    ],
)
def test_a_faulty_row_is_named_with_its_cause(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, f"question,model,confidence,answer,gold\n1,a,0.5,A,A\n{rows}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,model,correct\n1,a,1", 'no column "confidence"'),
        ("question,model,confidence,answer\n1,a,1,A", 'no column "gold"'),
        ("question,model,confidence,answer,gold\n1,a,1,A,0", "no answer is ever a gold"),
        ("question,model,confidence,correct\n1,a,1,maybe", "line 2: correct is 'maybe'"),
    ],
)
def test_faulty_columns_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)
