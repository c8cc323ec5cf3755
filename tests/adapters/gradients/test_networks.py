"""Small networks of the common families, against PyTorch's autograd."""

import io

import onnx
import pytest

from tests.adapters.gradients.checks import assert_close, differentiated, normal

torch = pytest.importorskip("torch")
nn = torch.nn


class Apply(nn.Module):
    """Calls `function` with its input and its layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def conv(inputs, outputs, size, stride=1, groups=1, activation=nn.Identity):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), activation())


def residual(*layers):
    return Apply(lambda x, body: x + body(x), nn.Sequential(*layers))


def head(channels):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 5))


def resnet():
    body = nn.Sequential(conv(16, 32, 3, 2, activation=nn.ReLU), conv(32, 32, 3))
    return nn.Sequential(
        conv(3, 16, 7, 2, activation=nn.ReLU),
        nn.MaxPool2d(3, 2, 1),
        residual(conv(16, 16, 3, activation=nn.ReLU), conv(16, 16, 3)),
        Apply(lambda x, a, b: (a(x) + b(x)).relu(), body, conv(16, 32, 1, 2)),
        head(32),
    )


def inverted(activation, gate):
    def block(channels, stride):
        weights = nn.Sequential(
            conv(channels, 8, 1, activation=nn.ReLU), conv(8, channels, 1), gate()
        )
        return nn.Sequential(
            conv(16, channels, 1, activation=activation),
            conv(channels, channels, 5, stride, channels, activation),
            Apply(lambda x, f: x * f(x.mean((2, 3), keepdim=True)), weights),
            conv(channels, 16, 1),
        )

    stem = conv(3, 16, 3, 2, activation=activation)
    return nn.Sequential(stem, block(24, 2), residual(block(32, 1)), head(16))


def densenet():
    def dense(channels):
        body = nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(), nn.Conv2d(channels, 8, 3, 1, 1))
        return Apply(lambda x, f: torch.cat([x, f(x)], 1), body)

    return nn.Sequential(conv(3, 16, 3, 2), dense(16), nn.AvgPool2d(2), dense(24), head(32))


def mlp():
    return nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))


def convnext():
    mixed = Apply(lambda x, f: f(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), mlp())
    return nn.Sequential(nn.Conv2d(3, 16, 4, 4), residual(conv(16, 16, 7, 1, 16), mixed), head(16))


def attend(x, project):
    q, k, v = project(x).reshape(x.shape[0], -1, 3, 2, 8).permute(2, 0, 3, 1, 4).unbind(0)
    return nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


def transformer(tokens, pool):
    layers = residual(nn.LayerNorm(16), Apply(attend, nn.Linear(16, 48))), residual(mlp())
    return nn.Sequential(
        nn.Conv2d(3, 16, 8, 8), Apply(tokens), *layers, Apply(pool), nn.Linear(16, 5)
    )


def shifted_windows(x):
    x = x.permute(0, 2, 3, 1).roll((-1, -1), (1, 2))
    return x.reshape(-1, 2, 2, 2, 2, 16).transpose(2, 3).reshape(-1, 4, 16)


def preprocessed():
    def prepare(x):
        x = nn.functional.interpolate(x.clamp(-1, 1).flip(1), size=(20, 24), mode="bilinear")
        return nn.functional.pad(x[:, :, 2:-2, ::2], (1, 2, 2, 1), mode="reflect")

    squeeze = Apply(lambda x: x.squeeze(-1).squeeze(-1))
    return nn.Sequential(Apply(prepare), conv(3, 5, 3), nn.AdaptiveMaxPool2d(1), squeeze)


NETWORKS = {
    "resnet": resnet,
    "mobilenet-v2": lambda: inverted(nn.ReLU6, nn.Sigmoid),
    "mobilenet-v3": lambda: inverted(nn.Hardswish, nn.Hardsigmoid),
    "efficientnet": lambda: inverted(nn.SiLU, nn.Sigmoid),
    "densenet": densenet,
    "convnext": convnext,
    "vit": lambda: transformer(lambda x: x.flatten(2).transpose(1, 2), lambda x: x[:, 0]),
    "swin": lambda: transformer(shifted_windows, lambda x: x.reshape(-1, 16, 16).mean(1)),
    "preprocessed": preprocessed,
}


@pytest.mark.filterwarnings("ignore")  # PyTorch deprecates the exporter that needs no other package
@pytest.mark.parametrize("opset", [14, 20])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_has_the_gradient_that_autograd_gives(name, opset):
    torch.manual_seed(0)
    network, x, cotangent = NETWORKS[name](), normal(3, 3, 32, 32), normal(3, 5, seed=1)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):  # so that activations reach all their kinks
            nn.init.uniform_(layer.weight, 1, 4)
    images = torch.tensor(x, requires_grad=True)
    expected = network.eval()(images)
    expected.backward(torch.tensor(cotangent))
    ports = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "N"}}}
    torch.onnx.export(
        network, (images,), file := io.BytesIO(), opset_version=opset, dynamo=False, **ports
    )
    for on_cpu in (True, False):
        run = differentiated(onnx.load_from_string(file.getvalue()), x[:1], on_cpu=on_cpu)
        for rows in (1, 3):
            scores, gradient = run(x[:rows], cotangent[:rows])
            assert_close(scores, expected.detach().numpy()[:rows], 1e-4)
            assert_close(gradient, images.grad.numpy()[:rows], 1e-3)
