"""Figures from Li et al. (2019), in per cent."""

# Table 1: clean accuracy, then success of BPDA, ZOO, QL, the boundary attack and NAttack.
TABLE_1 = {
    "adv_train": (87.3, 46.9, 16.9, 40.3, None, 47.9),
    "adv_bnn": (79.7, 48.3, None, None, None, 75.3),
    "therm_adv": (88.5, 76.1, 0.0, 42.3, None, 91.2),
    "cas_adv": (75.6, 85.0, 96.1, 68.4, None, 97.7),
    "adv_gan": (90.9, 48.9, 76.4, 53.7, None, 98.3),
    "lid": (66.9, 95.0, 92.9, 95.7, None, 100.0),
    "therm": (92.8, 100.0, 0.0, 96.5, None, 100.0),
    "sap": (93.3, 100.0, 5.9, 96.2, None, 100.0),
    "rse": (91.4, None, None, None, None, 100.0),
    "vanilla_cifar": (95.0, 100.0, 99.3, 96.8, None, 100.0),
    "guided_denoiser": (79.1, 100.0, None, None, None, 95.5),
    "randomization": (77.8, 100.0, 6.7, 45.9, None, 96.5),
    "input_trans": (77.6, 100.0, 38.3, 66.5, 66.0, 100.0),
    "pixel_deflection": (69.1, 97.0, None, 8.5, None, 100.0),
    "vanilla_imagenet": (78.0, 100.0, 62.1, 100.0, None, 100.0),
}
COLUMNS = ("accuracy", "bpda", "zoo", "ql", "boundary", "nattack-paper")
ABLATION = {"therm_adv": (42.3, 54.7, 83.3, 90.9), "sap": (96.2, 97.7, 98.9, 100.0)}


def published(name, column):
    return dict(zip(COLUMNS, TABLE_1[name], strict=True)).get(column)
