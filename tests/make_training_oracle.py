"""Writes oracles/training.json from PyTorch in float64: `python tests/make_training_oracle.py`."""

import json
from pathlib import Path

import torch
import torch.nn.functional as F
from training_cases import OPTIMIZERS, mobilenet_case, sketch, smooth_case

LADDER = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)]
LADDER += [(6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]


def mobilenet_gradients():
    images, params, statistics, targets = mobilenet_case()
    params = [torch.tensor(x, requires_grad=True) for x in params]
    statistics = [torch.tensor(x) for x in statistics]
    param, statistic = iter(params).__next__, iter(statistics).__next__

    def conv_bn(x, stride=1):
        kernel, scale, shift = param(), param(), param()
        if kernel.shape[-1] == 3:
            x = F.pad(x, (0, 1, 0, 1) if stride == 2 else (1, 1, 1, 1))
        x = F.conv2d(x, kernel, stride=stride, groups=x.shape[1] // kernel.shape[1])
        return F.batch_norm(x, statistic(), statistic(), scale, shift, training=True)

    x = F.relu6(conv_bn(torch.tensor(images), 2))
    for t, _, n, s in LADDER:
        for i in range(n):
            y = F.relu6(conv_bn(x)) if t > 1 else x
            y = conv_bn(F.relu6(conv_bn(y, s if i == 0 else 1)))
            x = x + y if x.shape == y.shape else y
    logits = F.relu6(conv_bn(x)).mean((2, 3)) @ param() + param()
    loss = F.cross_entropy(logits, torch.tensor(targets))
    gradients = torch.autograd.grad(loss, params)
    return loss.item(), [x.numpy() for x in gradients], [x.numpy() for x in statistics]


def ten_steps(method, lr, momentum=0.9, nesterov=False, weight_decay=0.0, clip=None):
    params, batches = smooth_case()
    w1, b1, w2, b2 = params = [torch.tensor(x, requires_grad=True) for x in params]
    if method == "adamw":
        optimizer = torch.optim.AdamW(params, lr, weight_decay=weight_decay)
    else:
        momentum *= method == "momentum"
        optimizer = torch.optim.SGD(params, lr, momentum, 0, weight_decay, nesterov)
    losses, clipped = [], 0
    for x, labels in batches:
        optimizer.zero_grad()
        logits = torch.tanh(torch.tensor(x) @ w1 + b1) @ w2 + b2
        loss = F.cross_entropy(logits, torch.tensor(labels), label_smoothing=0.1)
        loss.backward()
        if clip:
            clipped += int(torch.nn.utils.clip_grad_norm_(params, clip) > clip)
        optimizer.step()
        losses.append(loss.item())
    assert not clip or 0 < clipped < len(batches), "clipping should act on some steps only"
    return {"losses": losses, "params": torch.cat([x.detach().ravel() for x in params]).tolist()}


if __name__ == "__main__":
    loss, gradients, statistics = mobilenet_gradients()
    figures = {
        "torch": torch.__version__,
        "mobilenetv2": {
            "loss": loss,
            "gradients": [sketch(x) for x in gradients],
            "statistics": [sketch(x) for x in statistics],
        },
        "optimizers": {name: ten_steps(**options) for name, options in OPTIMIZERS.items()},
    }
    (Path(__file__).parent / "oracles" / "training.json").write_text(json.dumps(figures) + "\n")
