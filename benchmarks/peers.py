"""What needs PyTorch: the Square attacks of `pyautoattack` and ART, white-box PGD, and timm's models."""

import numpy as np
import torch

from nattack_core import OnnxModel
from nattack_core.querying.problem import build_problem
from nattack_core.request import Request


def scores_of(model, images):
    """NCHW tensors to the very scores that our searches read."""
    counted = build_problem(Request(model, images[:4], device="cpu")).model
    return lambda x: torch.tensor(
        counted.search(counted.connection.feed.apply(x.contiguous().numpy())).logits
    )


def package_square(case, p_init, seed):
    """Sorted queries to success, by the package's own count, which leaves out the clean query."""
    from pyautoattack.square import SquareAttack

    predict, targeted = scores_of(case.model, case.images), case.targets is not None
    norm = {"linf": "Linf", "l2": "L2"}[case.norm]
    square = SquareAttack(
        predict, norm, case.budget - 1, case.eps, p_init, targeted=targeted, resc_schedule=False
    )
    images = torch.tensor(case.floats()).permute(0, 3, 1, 2).contiguous()
    classes = torch.tensor(case.targets if targeted else case.labels)
    square.init_hyperparam(images)
    torch.manual_seed(seed)
    queries, found = square.attack_single_run(images, classes)
    broken = square.margin_and_loss(found, classes)[0] < 0
    return np.sort(np.where(broken, queries, np.inf))


def art_square(case, p_init, seed):
    """The examples that ART's Square finds within about the case's budget."""
    from art.attacks.evasion import SquareAttack
    from art.estimators.classification import BlackBoxClassifierNeuralNetwork

    predict, images = scores_of(case.model, case.images), case.floats().transpose(0, 3, 1, 2)
    classes = predict(torch.tensor(images[:1])).shape[1]
    classifier = BlackBoxClassifierNeuralNetwork(
        lambda x: predict(torch.tensor(x)).numpy(), images.shape[1:], classes, True, (0, 1)
    )
    norm = np.inf if case.norm == "linf" else 2
    square = SquareAttack(
        classifier, norm, max_iter=case.budget, eps=case.eps, p_init=p_init, verbose=False
    )
    np.random.seed(seed)  # noqa: NPY002 (what ART draws from)
    return square.generate(images.copy(), case.labels)


def reachable_by_pgd(case, steps=100):
    """Which images white-box PGD takes to their target, within the L∞ ball."""
    import onnx
    import onnx2torch

    network = onnx2torch.convert(onnx.load(case.model.path)).eval().requires_grad_(False)
    clean, targets = torch.tensor(case.floats()).permute(0, 3, 1, 2), torch.tensor(case.targets)
    images, reached = clean.clone(), torch.zeros(len(clean), dtype=torch.bool)
    for step in range(steps):
        scores = network(images.requires_grad_())
        reached |= scores.argmax(1) == targets
        if reached.all():
            break
        (slope,) = torch.autograd.grad(torch.nn.functional.cross_entropy(scores, targets), images)
        moved = images.detach() - case.eps / 4 * (1 - step / steps) * slope.sign()
        images = moved.clamp(clean - case.eps, clean + case.eps).clamp(0, 1)
    return reached.numpy()


def timm_model(name, cache, threads):
    """A pretrained timm model at 224×224, exported once into `cache`."""
    import timm

    path, settings = cache / f"{name}.onnx", timm.get_pretrained_cfg(name)
    if not path.exists():
        network = timm.create_model(name, pretrained=True).eval()
        example, shapes = (torch.rand(2, 3, 224, 224),), ({0: "batch"},)
        torch.onnx.export(
            network, example, path, dynamic_shapes=shapes, external_data=False, verbose=False
        )
    return OnnxModel(path, settings.mean, settings.std, threads=threads)
