"""The small convolutional network that is usual on MinAtar's 10 x 10 games."""

from torch import nn


class Convolutional(nn.Module):
    def __init__(self, shape, outputs, params):
        super().__init__()
        height, width, channels = shape
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 16, kernel_size=3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(16 * (height - 2) * (width - 2), 128),
            nn.ReLU(),
            nn.Linear(128, outputs),
        )

    def forward(self, images):
        return self.layers(images.permute(0, 3, 1, 2))
