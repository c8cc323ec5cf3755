"""LID (Ma et al., 2018): refuse inputs whose local intrinsic dimensionality looks adversarial."""

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.defences import vanilla_cifar
from benchmarks.defences.base import Defence
from benchmarks.defences.training import narrowed, pgd, training_set

NEIGHBOURS, REFERENCES = 20, 100


class Detector(nn.Module):
    """An eleventh score leads the rest exactly when the detector fires."""

    def __init__(self):
        super().__init__()
        self.network, self.logistic = vanilla_cifar.DEFENCE.load(), nn.Linear(6, 1)
        with torch.no_grad():
            layers = self.layers(training_set()[0][:REFERENCES] / 255)
        self.references = [layer.flatten(1) for layer in layers]

    def layers(self, x):
        """The network's, with the probabilities before the scores."""
        *hidden, scores = self.network.layers(x)
        return [*hidden, scores.softmax(1), scores]

    def dimensions(self, layers):
        """The logarithm of each layer's maximum-likelihood estimate."""
        estimates = []
        for layer, known in zip(layers, self.references, strict=True):
            rows = layer.flatten(1)
            squares = (rows * rows).sum(1, True) - 2 * rows @ known.T + (known * known).sum(1)
            near = squares.clamp(min=1e-4).topk(NEIGHBOURS, largest=False).values.log() / 2
            estimates.append(-(near[:, -1] - near.mean(1)).log())
        return torch.stack(estimates, 1)

    def forward(self, x):
        layers = self.layers(x)
        alarm = self.logistic(self.dimensions(layers))
        return torch.cat([layers[-1], layers[-1].amax(1, True) + alarm], 1)


def train():
    """As its authors do: clean and noisy images against examples that only just succeed."""
    detector, eps = Detector(), DEFENCE.eps
    network = detector.network
    images, labels = (values[REFERENCES:2100] for values in training_set())
    right = network(images / 255).argmax(1) == labels
    clean, labels = images[right] / 255, labels[right]
    examples = narrowed(network, clean, pgd(network, clean, labels, eps, 10, eps / 4), labels)
    with torch.no_grad():
        noisy = (clean + eps / 2 * torch.randn_like(clean)).clamp(0, 1)
        features = detector.dimensions(detector.layers(torch.cat([clean, noisy, examples])))
    adversarial = (torch.arange(len(features)) >= 2 * len(clean)).float()[:, None]
    optimiser = torch.optim.LBFGS(
        detector.logistic.parameters(), max_iter=200, line_search_fn="strong_wolfe"
    )

    def loss():
        optimiser.zero_grad()
        alarms = detector.logistic(features)
        value = binary_cross_entropy_with_logits(alarms, adversarial)
        value.backward()
        return value

    optimiser.step(loss)
    return detector


DEFENCE = Defence("LID", Detector, train, reject_class=10)
