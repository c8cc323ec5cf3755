"""Small versions of the paper's 13 defences and two undefended models, one a file.

Each file has a `DEFENCE`. Train them, in this order, with `python -m benchmarks.defences`.
"""

import importlib

NAMES = (
    "vanilla_cifar", "adv_train", "adv_bnn", "therm", "therm_adv", "cas_adv", "adv_gan", "lid",
    "sap", "rse", "guided_denoiser", "vanilla_imagenet", "randomization", "input_trans",
    "pixel_deflection",
)  # fmt: skip


def named(name):
    return importlib.import_module(f"{__name__}.{name}").DEFENCE
