"""Train the defences named, or all, on the reference CIFAR-10 images, and replace their weights."""

import sys
import time

import torch

from benchmarks import defences

for name in sys.argv[1:] or defences.NAMES:
    defence, start = defences.named(name), time.perf_counter()
    if defence.train:
        torch.manual_seed(0)
        defence.save(defence.train())
        print(f"{name}: {time.perf_counter() - start:.0f} s", flush=True)
