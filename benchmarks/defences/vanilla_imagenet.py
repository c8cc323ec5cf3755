"""The undefended ImageNet network: timm's pretrained MobileNetV3-Small."""

import torch
from torch import nn

from benchmarks.defences.base import Defence

SIDE = 128  # of the photos; a third of the cost of 224


class Classifier(nn.Module):
    def __init__(self):
        import timm

        super().__init__()
        self.network = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True)
        settings = self.network.pretrained_cfg
        self.mean, self.std = (torch.tensor(settings[k])[:, None, None] for k in ("mean", "std"))

    def forward(self, x):
        return self.network((x - self.mean) / self.std)


DEFENCE = Defence("Vanilla ImageNet", Classifier, data="imagenet")
