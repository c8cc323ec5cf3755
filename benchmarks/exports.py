"""The backward graphs of real exports, against each framework's own gradients.

    python -m benchmarks.exports FRAMEWORK [FAMILY ...]

The weights are random. `torch` needs the bench extra; `keras` needs keras-hub, tensorflow and
tf2onnx; `jax` needs keras-hub and jax2onnx. TensorFlow 2.22 needs a NumPy before 2.6.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks.gradients import counted_model
from nattack_core import OnnxModel

SIDE, CLASSES = 64, 10
TIMM = {
    "resnet": ("resnet18", {}),
    "mobilenet": ("mobilenetv3_small_100", {}),
    "efficientnet": ("efficientnet_b0", {}),
    "densenet": ("densenet121", {}),
    "convnext": ("convnext_atto", {"ls_init_value": 1.0}),
    "vit": ("vit_tiny_patch16_224", {"img_size": SIDE, "depth": 3}),
    "swin": (
        "swin_tiny_patch4_window7_224",
        {"img_size": SIDE, "window_size": 4, "depths": (2, 2), "num_heads": (3, 6)},
    ),
}
KERAS = {
    "resnet": ("ResNet50", {}),
    "mobilenet": ("MobileNetV3Small", {}),
    "densenet": ("DenseNet121", {}),
    # Keras exports the constants of a Normalization layer as inputs that have no values.
    "efficientnet": ("EfficientNetV2B0", {"include_preprocessing": False}),
    "convnext": ("ConvNeXtTiny", {"include_preprocessing": False}),
}


def from_torch(family, path, images, weights):
    """Export a network, and return the gradient of its weighted logits at the NHWC images."""
    import timm
    import torch

    torch.manual_seed(0)
    name, settings = TIMM[family]
    network = timm.create_model(name, num_classes=CLASSES, **settings)
    x = torch.tensor(images).permute(0, 3, 1, 2).contiguous()
    torch.optim.swa_utils.update_bn([x], network)  # or the activations of a deep network vanish
    free = ({0: torch.export.Dim("batch")},)
    torch.onnx.export(network.eval(), (x,), path, dynamic_shapes=free, verbose=False)
    network(x.requires_grad_()).backward(torch.tensor(weights))
    return x.grad.permute(0, 2, 3, 1).numpy()


def keras_network(family, backend, images):
    os.environ["KERAS_BACKEND"] = backend
    import keras

    keras.utils.set_random_seed(0)
    shape, x = images.shape[1:], keras.Input(images.shape[1:])
    if family in KERAS:
        name, settings = KERAS[family]
        body = getattr(keras.applications, name)(
            include_top=False, weights=None, input_shape=shape, **settings
        )
    else:
        from keras_hub import models

        body = (
            models.ViTBackbone(shape, 16, 3, 3, 192, 768, use_class_token=backend != "jax")
            if family == "vit"
            else models.SwinTransformerBackbone(
                image_shape=shape, embed_dim=96, depths=(2, 2), num_heads=(3, 6), window_size=4
            )
        )
    features = body(x * 255 if family in KERAS else x)
    pooled = keras.ops.mean(features, tuple(range(1, len(features.shape) - 1)))
    network = keras.Model(x, keras.layers.Dense(CLASSES)(pooled))
    for layer in body.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0
        elif type(layer).__name__ == "LayerScale":  # it starts by switching its block off
            layer.gamma.assign(np.ones(layer.gamma.shape))
    network(images, training=True)
    return network


def from_keras(family, path, images, weights):
    network = keras_network(family, "tensorflow", images)
    import keras
    import tensorflow as tf

    # tf2onnx writes the exact GELU and a grouped convolution as operators that do not exist.
    for layer in network._flatten_layers():
        if getattr(layer, "groups", 1) > 1:
            layer.convolution_op = lambda x, kernel: keras.ops.depthwise_conv(
                x, keras.ops.swapaxes(kernel, 2, 3), padding="same"
            )
    gelu = tf.nn.gelu
    tf.nn.gelu = lambda x, approximate=True: gelu(x, approximate=True)
    network.export(str(path), format="onnx", verbose=False)
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(images))
        logits = network(x)
    return tape.gradient(logits, x, tf.constant(weights)).numpy()


def from_jax(family, path, images, weights):
    network = keras_network(family, "jax", images)
    import jax
    from jax2onnx import to_onnx

    def pooled(x):  # 3×3 with a stride of 2, since jax2onnx writes an invalid MaxPool
        height, width = x.shape[1] - 2, x.shape[2] - 2
        parts = [x[:, i : i + height : 2, j : j + width : 2] for i in range(3) for j in range(3)]
        return jax.numpy.stack(parts).max(axis=0)

    for layer in network._flatten_layers():
        if type(layer).__name__ == "MaxPooling2D":
            layer.call = pooled

    def logits(x):
        return network(x)

    gradient = jax.jit(jax.grad(lambda x: (logits(x) * weights).sum()))(images)
    onnx.save(to_onnx(logits, [(1, *images.shape[1:])]), path)
    return np.asarray(gradient)


FRAMEWORKS = {"torch": from_torch, "keras": from_keras, "jax": from_jax}


def gradient_error(export, family, path):
    """Return, for each image, the length of the gradients' difference as a share of theirs."""
    random = np.random.default_rng(0)
    images = random.random((4, SIDE, SIDE, 3), np.float32)
    weights = random.standard_normal((len(images), CLASSES), np.float32)
    expected = export(family, path, images, weights).transpose(0, 3, 1, 2)
    model = counted_model(OnnxModel(path, threads=1), images)
    fed = model.connection.feed.apply(np.ascontiguousarray(images.transpose(0, 3, 1, 2)))
    found = model.differentiate(fed, weights).gradients
    lengths = np.linalg.vector_norm([found - expected, expected], axis=(2, 3, 4))
    return lengths[0] / lengths[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=FRAMEWORKS)
    parser.add_argument("families", nargs="*", choices=TIMM)
    options = parser.parse_args()
    for family in options.families or TIMM:
        with tempfile.TemporaryDirectory() as folder:
            error = gradient_error(FRAMEWORKS[options.framework], family, Path(folder, "m.onnx"))
        print(f"{family}: from {error.min():.0e} to {error.max():.0e}", flush=True)


if __name__ == "__main__":
    main()
