"""The one small CIFAR-10 network that the trained defences share."""

from torch import nn


def block(inputs, outputs, kernel=3, stride=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Network(nn.Module):
    def __init__(self, channels=3):
        super().__init__()
        self.blocks = nn.Sequential(
            block(channels, 32, 4, 2), block(32, 64, 3, 2), block(64, 64), block(64, 96, 3, 2)
        )
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(96 * 4 * 4, 10))

    def layers(self, x):
        """Each block's activations, then the scores."""
        outputs = [2 * x - 1]
        for layer in (*self.blocks, self.head):
            outputs.append(layer(outputs[-1]))
        return outputs[1:]

    def forward(self, x):
        return self.layers(x)[-1]
