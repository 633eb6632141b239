"""PyTorch, channels-last in float32, with TF32 off: eager, or under `torch.compile`."""

import os

# PyTorch's own settings for speed: threads that stay on their cores, and tensors on huge pages.
os.environ.update(OMP_PROC_BIND="close", THP_MEM_ALLOC_ENABLE="1")

import torch
from architectures import EPSILON, MOMENTUM, NETS
from cases import RATE, Entry
from torch.nn import functional


class Layers:
    def __init__(self, params, state, training):
        self.params, self.state, self.training = list(params), list(state), training

    def conv(self, x, stride, padding, groups, bias):
        low, high = padding
        if low != high:
            x, low = functional.pad(x, padding * 2), 0
        weight = self.params.pop(0)
        bias = self.params.pop(0) if bias else None
        return functional.conv2d(x, weight, bias, stride, low, groups=groups)

    def batch_norm(self, x):
        statistics = self.state.pop(0), self.state.pop(0)
        affine = self.params.pop(0), self.params.pop(0)
        return functional.batch_norm(x, *statistics, *affine, self.training, MOMENTUM, EPSILON)

    def dense(self, x):
        weight = self.params.pop(0)
        return torch.addmm(self.params.pop(0), x, weight)

    def max_pool(self, x):
        return functional.max_pool2d(x, 2)

    def mean(self, x):
        return x.mean((2, 3))

    def flatten(self, x):
        return x.flatten(1)

    def add(self, x, y):
        return x + y

    def relu(self, x):
        return functional.relu(x, inplace=True)

    def relu6(self, x):
        return functional.relu6(x, inplace=True)


def entry(case, data, gpu, compiled=False):
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    device, wide = "cuda" if gpu else "cpu", case.work.startswith("denote")
    training = case.work in ("step", "denote-grad")

    def tensor(array, device=device):
        x = torch.tensor(array, dtype=torch.float64 if wide else torch.float32, device=device)
        return x.to(memory_format=torch.channels_last) if x.ndim == 4 and not wide else x

    params = [tensor(x).requires_grad_(training) for x in data.params.values()]
    state = [tensor(x) for x in data.state.values()]
    images, targets = tensor(data.images, "cpu"), tensor(data.targets)
    optimizer = torch.optim.SGD(params, RATE, foreach=True)

    def forward(images):
        return NETS[case.net](Layers(params, state, training), images)

    forward = torch.compile(forward) if compiled else forward

    def run(images):
        with torch.set_grad_enabled(training):
            answer = [forward(images.to(device))]
        if training:
            optimizer.zero_grad()
            functional.cross_entropy(answer[0], targets).backward()
            answer = [x.grad for x in params]
        if case.work == "step":
            optimizer.step()
            answer = params
        if gpu:
            torch.cuda.synchronize()
        return answer

    label = "torch.compile" if compiled else "PyTorch"
    runs = {label: lambda: run(images)}
    if gpu:
        resident = images.to(device)
        runs[f"{label}, images on the device"] = lambda: run(resident)
    answer = [x.detach().cpu().numpy().copy() for x in run(images)]
    return Entry(answer, runs, f"torch {torch.__version__}")


def compiled_entry(case, data, gpu):
    return entry(case, data, gpu, compiled=True)
