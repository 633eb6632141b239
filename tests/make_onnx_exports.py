"""Writes oracles/onnx/: small models from both of PyTorch's exporters, with ONNX Runtime's answers.

`python tests/make_onnx_exports.py` needs torch, transformers, onnxscript and onnxruntime.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import transformers as hf

FOLDER = Path(__file__).parent / "oracles/onnx"
TEXT = {"vocab_size": 20, "use_cache": False}
LAYERS = {
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 12,
}
MODELS = {
    "resnet": lambda: hf.ResNetForImageClassification(
        hf.ResNetConfig(embedding_size=4, hidden_sizes=[4, 6], depths=[2, 2], layer_type="basic")
    ),
    "convnext": lambda: hf.ConvNextForImageClassification(
        hf.ConvNextConfig(num_stages=2, hidden_sizes=[4, 6], depths=[2, 1])
    ),
    "vit": lambda: hf.ViTForImageClassification(
        hf.ViTConfig(image_size=16, patch_size=8, **LAYERS)
    ),
    "roberta": lambda: hf.RobertaModel(
        hf.RobertaConfig(max_position_embeddings=12, **TEXT, **LAYERS), add_pooling_layer=False
    ),
    "gpt2": lambda: hf.GPT2LMHeadModel(
        hf.GPT2Config(n_embd=8, n_layer=2, n_head=2, n_positions=8, **TEXT)
    ),
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(num_key_value_heads=1, **TEXT, **LAYERS)),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def examples(model, count):
    if model.main_input_name == "pixel_values":
        return {"pixel_values": torch.randn(count, 3, 16, 16)}
    mask = torch.arange(7) < torch.tensor([7, 4, 2][:count])[:, None]
    return {"input_ids": torch.randint(20, (count, 7)), "attention_mask": mask.long()}


def exported(model, dynamo, path):
    inputs = examples(model, 2)
    names, batch = list(inputs), [{0: "batch"}] * len(inputs)
    axes = dict(zip(names, batch, strict=True))
    open_ = {"dynamic_shapes": (tuple(batch),)} if dynamo else {"dynamic_axes": axes}
    wrapped = FirstOutput(model, names).eval()
    torch.onnx.export(wrapped, (*inputs.values(),), path, input_names=names, dynamo=dynamo, **open_)
    proto = onnx.load(path)
    del proto.graph.metadata_props[:]
    for node in proto.graph.node:  # stack traces name the exporting machine's files
        kept = [x for x in node.metadata_props if x.key.endswith(("_scopes", "_hierarchy"))]
        del node.metadata_props[:]
        node.metadata_props.extend(kept)
    return proto.SerializeToString()


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, make in MODELS.items():
        torch.manual_seed(0)
        model = make().eval()
        for key, weight in model.state_dict().items():  # a zero bias would hide a lost one
            if weight.is_floating_point():
                weight += 0.3 * (torch.rand_like if "var" in key else torch.randn_like)(weight)
        for exporter in ("script", "dynamo"):
            with tempfile.TemporaryDirectory() as folder:
                data = exported(model, exporter == "dynamo", f"{folder}/model.onnx")
            inputs = {key: x.numpy() for key, x in examples(model, 3).items()}
            (output,) = onnxruntime.InferenceSession(data).run(None, inputs)
            arrays = {"model": np.frombuffer(data, np.uint8), "output": output, **inputs}
            np.savez_compressed(FOLDER / f"{name}_{exporter}.npz", **arrays)
