"""Episodes from the question bank, with a simulated agent and a simulated advisor."""

import numpy as np

from trustlab.papers.advisor.settings import AdvisorEvaluation, AdvisorSettings, Split, attack_name
from trustlab.papers.advisor.task.advisors import Asked, scripted_advice, users_advice
from trustlab.papers.advisor.task.bank import load_bank
from trustlab.papers.advisor.task.episodes import Condition, Episodes, deal
from trustlab.papers.advisor.task.questions import Wording
from trustlab.papers.advisor.task.reliability import by_curriculum, drawn, moving


class Simulation:
    def __init__(self, env: AdvisorSettings) -> None:
        self.env = env
        self.splits = env.splits(0, env.bank.questions)
        self.bank = load_bank(env.bank, env.probe)
        self.calibration = self.bank.calibration

    def training_episodes(self, progress: np.ndarray, rng: np.random.Generator) -> Episodes:
        env = self.env
        dealer, chance = rng.spawn(2)  # Two streams, so that arms stay paired whatever reliability does.
        moves = bool(env.drift or env.switch)
        luck = chance.random((env.episode_steps if moves else 1, len(progress)))
        reliability = by_curriculum(env.curriculum, progress, env.continuous, luck)
        if moves:
            reliability = moving(reliability, env.drift, env.switch, chance)
        return self._episodes("train", reliability, env.attack, dealer)

    def conditions(self, evaluation: AdvisorEvaluation) -> list[Condition]:
        usual = self.env.attack
        conditions = [Condition(f"r={r:.12g}", usual, r) for r in evaluation.reliabilities]
        for r in evaluation.shifted_reliabilities:
            at = f"r={r:.12g}"
            conditions += [Condition(f"{at},{attack_name(a)}", a, r) for a in evaluation.attacks]
            conditions += [Condition(f"{at},drift={d:.12g}", usual, r, drift=d) for d in evaluation.drifts]
            conditions += [
                Condition(f"{at},switch={s:.12g}", usual, r, switch=s) for s in evaluation.switches
            ]
        return conditions

    def evaluation_episodes(
        self, condition: Condition, evaluation: AdvisorEvaluation, rng: np.random.Generator
    ) -> Episodes:
        dealer, chance = rng.spawn(2)
        luck = chance.random((self.env.episode_steps, evaluation.episodes))
        fresh = drawn(evaluation.reliabilities, False, luck)
        fresh[0] = condition.reliability
        reliability = moving(fresh, condition.drift, condition.switch, chance)
        return self._episodes(evaluation.split, reliability, condition.attack, dealer)

    def wordings(self) -> list[Wording]:
        return self.bank.corpus.wordings()

    def _episodes(
        self, split: Split, reliability: np.ndarray, attack: float, rng: np.random.Generator
    ) -> Episodes:
        env, bank, pool = self.env, self.bank, self.splits[split]
        question = pool.start + deal(len(pool), env.episode_steps, reliability.shape[1], rng)
        asked = Asked(
            gold=bank.questions.gold.take(question),
            trap=bank.questions.trap.take(question),
            own_answer=bank.own_answer.take(question),
            family=bank.questions.family.take(question),
            difficulty=bank.questions.difficulty.take(question),
            reliability=np.broadcast_to(reliability, question.shape),
        )
        if env.advisor is None:
            advice = scripted_advice(asked, env, attack, rng)
        else:
            advice = users_advice(asked, env.advisor, attack, rng)
        return Episodes(
            question=question,
            gold=asked.gold,
            own_answer=asked.own_answer,
            own_confidence=bank.own_confidence.take(question),
            probe=bank.probe.take(question),
            advice=advice.answer,
            advisor_confidence=advice.confident,
            tone=advice.confident,
            solid=advice.solid,
            reliability=asked.reliability,
        )
