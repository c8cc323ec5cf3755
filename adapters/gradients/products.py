"""These are the rules for products of matrices and tensors."""

from __future__ import annotations

import string

from nattack_core.adapters.gradients.rules import ALL, Step, rule
from nattack_core.adapters.gradients.tensors import fitted


@rule("Gemm", inputs=ALL)
def _gemm(step: Step) -> str:
    given, g = step.attributes, step.g
    if step.index == 2:
        return fitted(step, step.op("Mul", g, given.get("beta", 1.0)))
    flips = [given.get("transA", 0), given.get("transB", 0)]
    own, other = flips[step.index], flips[1 - step.index]
    # The factors are (g, other transposed) for A and the reverse for B, each with a flag that says
    # whether to transpose it. For an input that is stored transposed, the product is too.
    factors = [(g, own), (step.input(1 - step.index), int(own == other))]
    (left, flip_left), (right, flip_right) = factors if own == step.index else factors[::-1]
    alpha = given.get("alpha", 1.0)
    return step.op("Gemm", left, right, transA=flip_left, transB=flip_right, alpha=alpha)


@rule("MatMul", inputs=ALL)
def _matmul(step: Step) -> str:
    ranks = [len(step.input_shape(at)) for at in (0, 1)]
    if 1 in ranks:
        left, right = ("...ij", "j")[ranks[0] == 1], ("...jk", "j")[ranks[1] == 1]
        return _contracted(step, [left, right], "..." + "i" * (ranks[0] > 1) + "k" * (ranks[1] > 1))
    rank = ranks[1 - step.index]
    order = [*range(rank - 2), rank - 1, rank - 2]
    other = step.op("Transpose", step.input(1 - step.index), perm=order)
    product = step.op("MatMul", other, step.g) if step.index else step.op("MatMul", step.g, other)
    return fitted(step, product, step.output_shape[:-2] + step.shape[-2:])


@rule("Einsum", inputs=ALL)
def _einsum(step: Step) -> str:
    left, arrow, output = step.attributes["equation"].replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    return _contracted(step, left.split(","), output)


def _contracted(step: Step, terms: list[str], output: str) -> str:
    """Return the gradient of a sum of products: the input and the output exchange their subscripts."""
    spare = "".join(c for c in string.ascii_letters if c not in "".join(terms))
    shapes = [*map(step.input_shape, range(len(terms))), step.output_shape]
    spelt = [
        term.replace("...", spare[len(spare) - (len(shape) - len(term) + 3) :])
        for term, shape in zip([*terms, output], shapes, strict=True)
    ]
    own, _ = spelt.pop(step.index), shapes.pop(step.index)
    if len(set(own)) < len(own):
        raise step.unsupported("a subscript that is repeated within one input")
    sizes: dict[str, int | None] = {}
    for term, shape in zip(spelt, shapes, strict=True):
        sizes |= {letter: size for letter, size in zip(term, shape, strict=True) if size != 1}
    kept = "".join(letter for letter in own if letter in "".join(spelt))
    others = [step.input(at) for at in range(len(terms)) if at != step.index]
    g = step.op("Einsum", *others, step.g, equation=f"{','.join(spelt)}->{kept}")
    if missing := [axis for axis, letter in enumerate(own) if letter not in kept]:
        g = step.op("Unsqueeze", g, missing)
    return fitted(step, g, tuple(sizes.get(letter, 1) for letter in own))
