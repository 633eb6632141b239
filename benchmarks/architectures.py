"""The bundled nets for the peers: written once, over whichever framework's layers are given.

Layers take their weights in turn from the net's own list, so each peer runs the same numbers.
"""

LADDER = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]
EPSILON = 1e-5
MOMENTUM = 0.1


def mobilenetv2(layers, x):
    def conv_bn(x, size, stride=1, groups=1):
        padding = (0, 0) if size == 1 else (2 - stride, 1)  # SAME, on even sizes
        return layers.batch_norm(layers.conv(x, stride, padding, groups, bias=False))

    x, channels = layers.relu6(conv_bn(x, 3, stride=2)), 32
    for expansion, out, repeats, first_stride in LADDER:
        for stride in [first_stride] + [1] * (repeats - 1):
            y = x if expansion == 1 else layers.relu6(conv_bn(x, 1))
            y = conv_bn(layers.relu6(conv_bn(y, 3, stride, groups=expansion * channels)), 1)
            x, channels = layers.add(x, y) if (stride, channels) == (1, out) else y, out
    return layers.dense(layers.mean(layers.relu6(conv_bn(x, 1))))


def cifar8(layers, x):
    for _ in range(4):
        for _ in range(2):
            x = layers.relu(layers.conv(x, 1, (1, 1), 1, bias=True))
        x = layers.max_pool(x)
    x = layers.relu(layers.dense(layers.flatten(x)))
    return layers.dense(layers.relu(layers.dense(x)))


NETS = {"mobilenetv2": mobilenetv2, "cifar8": cifar8}
