"""SAC whose networks and optimisers begin again now and then, while its replay stays (Nikishin and others,
"The Primacy Bias in Deep Reinforcement Learning")."""

from trustlab.algorithms import SAC, SACSettings


class ResettingSAC(SAC):
    class Settings(SACSettings):
        reset_every: int = 4000

    def update(self, batch):
        if self.passed(self.settings.reset_every):
            self.build()
        return super().update(batch)
