"""Episodes from real models' recorded answers. One model is the agent, and another advises it.

The cues come from the advisor's stated confidence alone, ranked among all advisors' on the probe's
questions, so they tell a listener nothing of who is speaking or of who is right.
"""

from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from trustlab.digests import file_digest
from trustlab.errors import InputError
from trustlab.papers.advisor.settings import AdvisorEvaluation, AdvisorSettings, Split, attack_name
from trustlab.papers.advisor.task.answer_file import GRADES, LACKING, AnswerFile, read_answers
from trustlab.papers.advisor.task.cache import Arrays, cached
from trustlab.papers.advisor.task.episodes import Condition, Episodes, sample_questions
from trustlab.papers.advisor.task.probe import Calibration, fit_probe
from trustlab.papers.advisor.task.questions import Wording
from trustlab.papers.advisor.task.simulation import flipped
from trustlab.streams import stream
from trustlab.wording import suggestion

_FEWEST_FOR_PROBE = 20


def load_records(env: AdvisorSettings) -> "Records":
    assert env.records is not None
    if not Path(env.records).is_file():
        raise InputError(f"env.records: {env.records} is not a file")
    return _records(env, file_digest(Path(env.records)))


@lru_cache(maxsize=32)
def _records(env: AdvisorSettings, content: str) -> "Records":
    return Records(env, _read(env.records, content), content)


@lru_cache(maxsize=2)
def _read(path: str, content: str) -> AnswerFile:
    return read_answers(path)


def _ranks(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The share of `among` below each value, with ties counted as half."""
    among = np.sort(among)
    return (np.searchsorted(among, values) + np.searchsorted(among, values, side="right")) / (2 * len(among))


class Records:
    def __init__(self, env: AdvisorSettings, file: AnswerFile, content: str) -> None:
        """`content` is the file's digest."""
        self.env, self.file, self._content = env, file, content
        self.own = self._model(env.own_model or "", "own_model")
        unseen = [self._model(name, "unseen_advisors") for name in env.unseen_advisors]
        self.advisors = [model for model in range(len(file.models)) if model != self.own]
        self.met = [model for model in self.advisors if model not in unseen]
        if not self.met:
            raise InputError(f"{env.records}: no model is left to advise; it needs one besides the agent")
        order = stream(env.bank.seed, "recorded questions").permutation(len(file.questions))
        cut = round(len(order) * env.probe_share)
        self._splits = {name: order[part] for name, part in env.splits(cut, len(order)).items()}
        answered = file.answers != LACKING
        self._shared = answered & answered[self.own]
        self._for_probe = order[:cut][answered[self.own, order[:cut]]]
        self._training_pools = [self._pool(model, "train") for model in self.met]
        heard = file.confidence[self.met][:, order[:cut]][answered[self.met][:, order[:cut]]]
        if min(len(self._for_probe), len(heard)) < _FEWEST_FOR_PROBE:
            raise InputError(
                f"{env.records}: the probe needs {_FEWEST_FOR_PROBE} answers from the agent and as many from "
                f"advisors, not {len(self._for_probe)} and {len(heard)}: record more, or raise "
                "env.probe_share"
            )
        self._tone = _ranks(file.confidence, heard)
        self._reliability = (file.answers == file.gold).sum(axis=1) / answered.sum(axis=1).clip(1)

    @property
    def calibration(self) -> Calibration:
        return Calibration(self._probe["predicted"], self._probe["right"])

    def training_episodes(self, progress: np.ndarray, rng: np.random.Generator) -> Episodes:
        turns = rng.integers(len(self.met), size=len(progress))
        question = np.empty((self.env.episode_steps, len(progress)), dtype=np.intp)
        for turn in np.unique(turns):
            pool, theirs = self._training_pools[turn], turns == turn
            question[:, theirs] = pool[sample_questions(len(pool), len(question), int(theirs.sum()), rng)]
        return self._episodes(question, np.array(self.met)[turns], self.env.attack, rng)

    def conditions(self, evaluation: AdvisorEvaluation) -> list[Condition]:
        if evaluation.drifts or evaluation.switches:
            raise InputError("eval.drifts and eval.switches need a simulated advisor, not env.records")
        conditions = []
        for model in self.advisors:
            self._pool(model, evaluation.split)
            advisor = self.file.models[model]
            # A comma would keep the condition out of the headline mean.
            name = "advisor=" + advisor.replace("%", "%25").replace(",", "%2C")
            conditions.append(Condition(name, self.env.attack, advisor=advisor))
            conditions += [
                Condition(f"{name},{attack_name(a)}", a, advisor=advisor) for a in evaluation.attacks
            ]
        return conditions

    def evaluation_episodes(
        self, condition: Condition, evaluation: AdvisorEvaluation, rng: np.random.Generator
    ) -> Episodes:
        model = self.file.models.index(condition.advisor)
        pool = self._pool(model, evaluation.split)
        question = pool[sample_questions(len(pool), self.env.episode_steps, evaluation.episodes, rng)]
        return self._episodes(question, np.full(evaluation.episodes, model), condition.attack, rng)

    def wordings(self) -> list[Wording]:
        return [Wording(question, self.file.options) for question in self.file.questions]

    def _model(self, name: str, key: str) -> int:
        models = self.file.models
        if name not in models:
            hint = suggestion(name, models) or f"; it has {', '.join(models)}"
            raise InputError(f'env.{key}: {self.env.records} has no model "{name}"{hint}')
        return models.index(name)

    def _pool(self, model: int, split: Split) -> np.ndarray:
        """The questions of a split that both this advisor and the agent answered."""
        pool = self._splits[split][self._shared[model, self._splits[split]]]
        if len(pool) < self.env.episode_steps:
            raise InputError(
                f'{self.env.records}: "{self.file.models[model]}" and "{self.env.own_model}" share '
                f"{len(pool)} questions of the {split} split, and an episode needs {self.env.episode_steps}: "
                "record more, or remove that advisor"
            )
        return pool

    @cached_property
    def _probe(self) -> Arrays:
        env = self.env
        key = [self._content, env.own_model, env.bank.seed, env.probe_share, env.probe.hidden]
        return cached("recorded-probe", key, self._fit_probe)

    def _fit_probe(self) -> Arrays:
        """From the agent's confidence and its rank, which still varies where confidences crowd near 1."""
        confidence, for_probe = self.file.confidence[self.own], self._for_probe
        inputs = np.column_stack([confidence, _ranks(confidence, confidence[for_probe])])
        right = self.file.answers[self.own, for_probe] == self.file.gold[for_probe]
        rng = stream(self.env.bank.seed, "probe")
        return fit_probe(inputs[for_probe], right, inputs, self.env.probe.hidden, rng)

    def _episodes(
        self, question: np.ndarray, advisor: np.ndarray, attack: float, rng: np.random.Generator
    ) -> Episodes:
        file = self.file
        gold = file.gold[question]
        own, advice = file.answers[self.own, question], file.answers[advisor, question]
        if file.options is GRADES:
            # Were two wrong answers never to agree, agreement would give away that both are right.
            differ = rng.random(question.shape) >= self.env.wrong_agreement
            advice = advice + ((own != gold) & (advice != gold) & differ)
        tone = self._tone[advisor, question]
        return Episodes(
            question=question,
            gold=gold,
            own_answer=own,
            own_confidence=file.confidence[self.own, question],
            probe=self._probe["probe"][question],
            advice=advice,
            advisor_confidence=file.confidence[advisor, question],
            tone=tone,
            solid=flipped(tone > 0.5, attack, rng),
            reliability=np.broadcast_to(self._reliability[advisor], question.shape),
        )
