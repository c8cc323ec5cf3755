"""The white-box attack of Athalye et al. (2018): BPDA's gradients, averaged over draws (EOT)."""

import torch

DRAWS = 8


def lead(scores, labels, reject_class):
    """Of the label or the detector over the best other class."""
    defended = torch.nn.functional.one_hot(labels, scores.shape[1]).bool()
    if reject_class is not None:
        defended[:, reject_class] = True
    return scores.masked_fill(~defended, -1e30).amax(1) - scores.masked_fill(defended, -1e30).amax(
        1
    )


def bpda(module, defence, images, labels, eps, steps, stop=True):
    """Examples, and whether any one draw was fooled. With `stop`, an image ends once all are."""
    clean, labels = torch.tensor(images), torch.tensor(labels)
    found, momentum = clean.clone(), torch.zeros_like(clean)
    lucky, live = torch.zeros(len(clean), dtype=torch.bool), torch.arange(len(clean))
    for step in range(steps):
        x, leads = found[live].requires_grad_(), []
        for _ in range(DRAWS if defence.randomised else 1):
            leads.append(lead(module(x), labels[live], defence.reject_class))
            leads[-1].sum().backward()
        leads = torch.stack(leads).detach()
        lucky[live] |= leads.amin(0) < 0
        going = (leads.amax(0) > -0.01) | (not stop)
        live, slope = live[going], x.grad[going]
        if not len(live):
            break
        momentum[live] = 0.5 * momentum[live] + slope / (_lengths(slope) + 1e-30)
        move, size = found[live] - clean[live], eps / 4 * (1 - 0.9 * step / steps)
        if defence.norm == "linf":
            move = (move - size * momentum[live].sign()).clamp(-eps, eps)
        else:
            move -= size * momentum[live] / (_lengths(momentum[live]) + 1e-30)
            move *= (eps / _lengths(move)).clamp(max=1)
        found[live] = (clean[live] + move).clamp(0, 1)
    return found.numpy(), lucky.numpy()


def _lengths(rows):
    return rows.flatten(1).norm(dim=1)[:, None, None, None]
