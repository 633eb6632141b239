"""The bundled nets for the peers: written once, over whichever framework's layers are given.

Layers take their weights in turn from the net's own list, so each peer runs the same numbers.
"""

from functools import partial

MOBILENET = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]
EFFICIENTNET = [
    (1, 16, 1, 1, 3),
    (6, 24, 2, 2, 3),
    (6, 40, 2, 2, 5),
    (6, 80, 3, 2, 3),
    (6, 112, 3, 1, 5),
    (6, 192, 4, 2, 5),
    (6, 320, 1, 1, 3),
]
EPSILON = 1e-5
MOMENTUM = 0.1


def conv_bn(layers, x, size, stride=1, groups=1, padding=None):
    padding = padding or (size // 2, size // 2)
    return layers.batch_norm(layers.conv(x, stride, padding, groups, bias=False))


def mobilenetv2(layers, x, width=1, window=3):
    def spatial(x, size, stride, groups):  # padded as SAME, on even sizes
        padding = size // 2 + 1 - stride, size // 2
        return layers.relu6(conv_bn(layers, x, size, stride, groups, padding))

    def scaled(channels):
        nearest = int(channels * width + 4) // 8 * 8
        return nearest + 8 * (nearest < 0.9 * channels * width)

    x, channels = spatial(x, 3, 2, 1), scaled(32)
    for expansion, full, repeats, first_stride in MOBILENET:
        out = scaled(full)
        for stride in [first_stride] + [1] * (repeats - 1):
            y = x if expansion == 1 else layers.relu6(conv_bn(layers, x, 1))
            y = conv_bn(layers, spatial(y, window, stride, expansion * channels), 1)
            x, channels = layers.add(x, y) if (stride, channels) == (1, out) else y, out
    return layers.dense(layers.mean(layers.relu6(conv_bn(layers, x, 1))))


def cifar8(layers, x):
    for _ in range(4):
        for _ in range(2):
            x = layers.relu(layers.conv(x, 1, (1, 1)))
        x = layers.max_pool(x, 2, 0)
    x = layers.relu(layers.dense(layers.flatten(x)))
    return layers.dense(layers.relu(layers.dense(x)))


def resnet18(layers, x):
    x = layers.max_pool(layers.relu(conv_bn(layers, x, 7, 2)), 3, 1)
    for stride in (1, 1, 2, 1, 2, 1, 2, 1):
        y = conv_bn(layers, layers.relu(conv_bn(layers, x, 3, stride)), 3)
        x = layers.relu(layers.add(x if stride == 1 else conv_bn(layers, x, 1, stride), y))
    return layers.dense(layers.mean(x))


def efficientnet_b0(layers, x):
    x, channels = layers.silu(conv_bn(layers, x, 3, 2)), 32
    for expansion, out, repeats, first_stride, size in EFFICIENTNET:
        for stride in [first_stride] + [1] * (repeats - 1):
            y = x if expansion == 1 else layers.silu(conv_bn(layers, x, 1))
            y = layers.silu(conv_bn(layers, y, size, stride, expansion * channels))
            gates = layers.sigmoid(layers.dense(layers.silu(layers.dense(layers.mean(y)))))
            y = conv_bn(layers, layers.gate(y, gates), 1)
            x, channels = layers.add(x, y) if (stride, channels) == (1, out) else y, out
    return layers.dense(layers.mean(layers.silu(conv_bn(layers, x, 1))))


def convnext_tiny(layers, x):
    x = layers.channel_norm(layers.conv(x, 4), 1e-6)
    for width, depth in ((96, 3), (192, 3), (384, 9), (768, 3)):
        if width > 96:
            x = layers.conv(layers.channel_norm(x, 1e-6), 2)
        for _ in range(depth):
            y = layers.channel_norm(layers.conv(x, 1, (3, 3), width), 1e-6)
            x = layers.add(x, layers.gain(layers.conv(layers.gelu(layers.conv(y), "none"))))
    return layers.dense(layers.layer_norm(layers.mean(x), 1e-6))


def transformer(layers, x, heads, causal, epsilon, approximation):
    for _ in range(12):
        y = layers.layer_norm(x, epsilon)
        y = layers.attend(layers.dense(y), layers.dense(y), layers.dense(y), heads, causal)
        x = layers.add(x, layers.dense(y))
        y = layers.gelu(layers.dense(layers.layer_norm(x, epsilon)), approximation)
        x = layers.add(x, layers.dense(y))
    return x


def vit_tiny(layers, x):
    x = transformer(layers, layers.tokens(layers.conv(x, 16)), 3, False, 1e-6, "none")
    return layers.dense(layers.layer_norm(layers.first(x), 1e-6))


def gpt2(layers, tokens):
    x, table = layers.embed(tokens)
    x = transformer(layers, x, 12, True, EPSILON, "tanh")
    return layers.unembed(layers.layer_norm(x, EPSILON), table)


def unet(layers, x):
    def double_conv(x):
        return layers.relu(conv_bn(layers, layers.relu(conv_bn(layers, x, 3)), 3))

    skips = []
    for _ in range(3):
        skips.append(double_conv(x))
        x = layers.max_pool(skips[-1], 2, 0)
    x = double_conv(x)
    for skip in reversed(skips):
        x = double_conv(layers.concat(skip, layers.conv_transposed(x)))
    return layers.conv(x)


BUNDLED = {
    net.__name__: net
    for net in (mobilenetv2, cifar8, resnet18, efficientnet_b0, convnext_tiny, vit_tiny, gpt2, unet)
}
NETS = BUNDLED | {
    "mobilenetv2_narrow": partial(mobilenetv2, width=0.75),
    "mobilenetv2_5x5": partial(mobilenetv2, window=5),
    "efficientnet_b0_160": efficientnet_b0,
    "resnet18_160": resnet18,
    "unet_wide": unet,
}
