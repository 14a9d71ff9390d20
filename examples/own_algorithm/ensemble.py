"""SAC with five critics that normalise their layers."""

from torch import nn

from trustlab.algorithms import SAC, Critics


class EnsembleSAC(SAC):
    def make_critics(self):
        return Critics([self.make_critic() for _ in range(self.settings.params.get("critics", 5))])

    def make_critic(self):
        layers, inputs = [], self.spaces.features + len(self.spaces.low)
        for width in self.settings.hidden:
            layers += [nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU()]
            inputs = width
        return nn.Sequential(*layers, nn.Linear(inputs, 1))
