"""PyTorch, channels-last, with TF32 off and bf16 by autocast: eager, or under `torch.compile`."""

import os

# PyTorch's own settings for speed: threads that stay on their cores, tensors on huge pages, and
# weights folded and packed when inference is compiled.
os.environ.update(OMP_PROC_BIND="close", THP_MEM_ALLOC_ENABLE="1", TORCHINDUCTOR_FREEZING="1")

import torch
from architectures import EPSILON, MOMENTUM, NETS
from cases import RATE, Entry
from torch.nn import functional


class Layers:
    def __init__(self, params, state, training):
        self.params, self.state, self.training = list(params), list(state), training

    def conv(self, x, stride=1, padding=(0, 0), groups=1, bias=True):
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

    def conv_transposed(self, x):
        return functional.conv_transpose2d(x, self.params.pop(0), self.params.pop(0), stride=2)

    def layer_norm(self, x, epsilon):
        affine = self.params.pop(0), self.params.pop(0)
        return functional.layer_norm(x, x.shape[-1:], *affine, epsilon)

    def channel_norm(self, x, epsilon):
        return self.layer_norm(x.permute(0, 2, 3, 1), epsilon).permute(0, 3, 1, 2)

    def dense(self, x):
        return functional.linear(x, self.params.pop(0).T, self.params.pop(0))

    def attend(self, query, key, value, heads, causal):
        split = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (query, key, value))
        y = functional.scaled_dot_product_attention(*split, is_causal=causal)
        return y.transpose(1, 2).flatten(2)

    def tokens(self, x):
        first = self.params.pop(0).expand(len(x), 1, -1)
        return torch.cat([first, x.flatten(2).transpose(1, 2)], 1) + self.params.pop(0)

    def embed(self, tokens):
        positions, table = self.params.pop(0), self.params.pop(0)
        return functional.embedding(tokens, table) + positions[: tokens.shape[1]], table

    def unembed(self, x, table):
        return functional.linear(x, table)

    def max_pool(self, x, size, padding):
        return functional.max_pool2d(x, size, 2, padding)

    def first(self, x):
        return x[:, 0]

    def concat(self, x, y):
        return torch.cat([x, y], 1)

    def gate(self, x, gates):
        return x * gates[:, :, None, None]

    def gain(self, x):
        return x * self.params.pop(0)[:, None, None]

    def gelu(self, x, approximation):
        return functional.gelu(x, approximate=approximation)

    def silu(self, x):
        return functional.silu(x, inplace=True)

    def sigmoid(self, x):
        return x.sigmoid()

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
    training, narrow = case.work in ("step", "denote-grad"), case.dtype == "bf16"

    def tensor(array, device=device):
        if array.dtype.kind == "i":
            return torch.tensor(array, dtype=torch.int64, device=device)
        x = torch.tensor(array, dtype=torch.float64 if wide else torch.float32, device=device)
        return x.to(memory_format=torch.channels_last) if x.ndim == 4 and not wide else x

    params = [tensor(x).requires_grad_(training) for x in data.params.values()]
    state = [tensor(x) for x in data.state.values()]
    images, targets = tensor(data.inputs, "cpu"), tensor(data.targets)
    optimizer = torch.optim.SGD(params, RATE, foreach=True)

    def forward(images):
        return NETS[case.net](Layers(params, state, training), images)

    forward = torch.compile(forward) if compiled else forward

    def run(images):
        with torch.inference_mode(not training), torch.autocast(device, torch.bfloat16, narrow):
            logits = forward(images.to(device))
        answer = [logits.float() if narrow else logits]
        if training:
            optimizer.zero_grad()
            rows = (answer[0].flatten(0, 1), targets.flatten()) if logits.ndim == 3 else None
            functional.cross_entropy(*rows or (answer[0], targets)).backward()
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
