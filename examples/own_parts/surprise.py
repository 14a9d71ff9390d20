"""Three parts of your own, which pull rewards that are far from the usual back toward it."""

import numpy as np

from trustlab.mtr.parts import Estimator, Monitor, Regulation, Regulator


class Surprise(Monitor):
    usual = 0.0

    def describe(self, experience):
        self.usual += 0.5 * (float(np.median(experience.rewards)) - self.usual)
        return {"surprise": experience.rewards - self.usual}

    def get_state(self):  # Whatever a part remembers goes into the run's checkpoints.
        return {"usual": self.usual}

    def set_state(self, state):
        self.usual = state["usual"]


class Bell(Estimator):
    def estimate(self, experience, descriptors):
        return np.exp(-np.square(descriptors["surprise"] / self.context.settings.options["width"]))


class Shrink(Regulator):
    def regulate(self, experience, descriptors, trust):
        return Regulation(rewards=experience.rewards - (1 - trust) * descriptors["surprise"])
