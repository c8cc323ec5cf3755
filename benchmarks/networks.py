"""Residual networks with random weights, for timing where no trained model is at hand."""

import numpy as np
import onnx

from benchmarks.graphs import node, save_graph, tensor


def resnet(path, side, stem, stages, classes, bottleneck):
    """stem: (channels, kernel, stride). stages: (channels, blocks) each; all but the first halve."""
    rng, nodes, constants = np.random.default_rng(0), [], {}

    def add(operator, inputs, **attributes):
        nodes.append(node(operator, inputs, f"t{len(nodes)}", **attributes))
        return nodes[-1].output[0]

    def weight(*shape, gain=1.0):
        spread = gain * np.sqrt(2 / np.prod(shape[1:]))
        constants[name := f"w{len(constants)}"] = rng.normal(0, spread, shape).astype(np.float32)
        return name

    def conv(x, inputs, outputs, kernel, stride=1, gain=1.0):
        w = weight(outputs, inputs, kernel, kernel, gain=gain)
        return add("Conv", f"{x} {w}", pads=[kernel // 2] * 4, strides=[stride] * 2)

    x, width = add("Relu", conv("input", 3, *stem)), stem[0]
    if stem[2] > 1:
        x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, (inner, blocks) in enumerate(stages):
        for block in range(blocks):
            stride, outer = 1 + (stage > 0 and block == 0), inner * (4 if bottleneck else 1)
            y = add("Relu", conv(x, width, inner, 1)) if bottleneck else x
            y = add("Relu", conv(y, inner if bottleneck else width, inner, 3, stride))
            y = conv(y, inner, outer, 1 if bottleneck else 3, gain=0.2)
            skip = x if (width, stride) == (outer, 1) else conv(x, width, outer, 1, stride)
            x, width = add("Relu", add("Add", f"{y} {skip}")), outer
    pooled = add("Flatten", add("GlobalAveragePool", x))
    scores = add("Gemm", f"{pooled} {weight(classes, width)}", transB=1)
    ports = [tensor("input", ["N", 3, side, side])], [tensor(scores, ["N", classes])]
    onnx.checker.check_model(save_graph(path, nodes, *ports, constants))
    return path


def resnet50(path):
    return resnet(path, 224, (64, 7, 2), [(64, 3), (128, 4), (256, 6), (512, 3)], 1000, True)


def resnet18(path, side):
    return resnet(path, side, (64, 7, 2), [(64, 2), (128, 2), (256, 2), (512, 2)], 1000, False)


def resnet20(path, side=32):
    return resnet(path, side, (16, 3, 1), [(16, 3), (32, 3), (64, 3)], 10, False)
