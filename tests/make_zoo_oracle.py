"""Writes oracles/zoo.json from timm and transformers in float64: `python tests/make_zoo_oracle.py`.

Nothing here uses netc. Each model is built, loaded and given its input by its own library.
"""

import hashlib
import json
from pathlib import Path

import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from tokenizers import Tokenizer

HERE = Path(__file__).parent
CLASSIFIERS = [
    "timm/mobilenetv2_100.ra_in1k",
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
    "timm/efficientnet_b0.ra_in1k",
    "timm/convnext_tiny.fb_in1k",
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
]
LANGUAGE_MODELS = ["distilbert/distilgpt2", "openai-community/gpt2"]
TEXT = "A compiler is correct when the code that it writes computes the meaning of the"

TIMM_SIBLINGS = [
    *(f"resnet{n}" for n in (18, 34, 50, 101)),
    *(f"efficientnet_b{n}" for n in range(6)),
    *(f"convnext_{size}" for size in ("tiny", "small", "base", "large")),
    *(f"vit_{size}_patch16_224" for size in ("tiny", "small", "base", "large")),
]
GPT_SIBLINGS = {
    "distilgpt2": (768, 12, 6),
    "gpt2": (768, 12, 12),
    "gpt2-medium": (1024, 16, 24),
    "gpt2-large": (1280, 20, 36),
    "gpt2-xl": (1600, 25, 48),
}


def figures(logits):
    """About a hundred of the logits, and a norm that every one of them enters."""
    flat = logits.flatten()
    stride = len(flat) // 100
    return {"stride": stride, "logits": flat[::stride].tolist(), "norm": flat.norm().item()}


def classifier(name):
    model = timm.create_model(f"hf-hub:{name}", pretrained=True).double().eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    image = prepare(Image.open(HERE / "photos/cat.jpg"))
    logits = model(image[None].double())[0]
    names = timm.data.ImageNetInfo()
    return {
        "input": hashlib.sha256(image.contiguous().numpy().tobytes()).hexdigest(),
        "top": [names.index_to_description(i) for i in logits.topk(5).indices.tolist()],
        **figures(logits),
    }


def language_model(name):
    model = transformers.GPT2LMHeadModel.from_pretrained(name, use_kernels=False).double().eval()
    tokens = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).encode(TEXT).ids
    return {"tokens": tokens, **figures(model(torch.tensor([tokens])).logits[0])}


def parameters():
    with torch.device("meta"):
        models = {name: timm.create_model(name) for name in TIMM_SIBLINGS}
        for name, (width, heads, depth) in GPT_SIBLINGS.items():
            config = transformers.GPT2Config(n_embd=width, n_head=heads, n_layer=depth)
            models[name] = transformers.GPT2Model(config)
    return {name: sum(x.numel() for x in model.parameters()) for name, model in models.items()}


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    oracle = {
        "versions": {x.__name__: x.__version__ for x in (torch, timm, transformers)},
        "parameters": parameters(),
        **{f"hf:{name}": classifier(name) for name in CLASSIFIERS},
        **{f"hf:{name}": language_model(name) for name in LANGUAGE_MODELS},
    }
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in oracle.items())
    (HERE / "oracles/zoo.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
