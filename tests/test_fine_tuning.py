"""From a pretrained net and a folder of images to an artifact that classifies them."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from test_deployment import CONSUMERS
from test_train import DIGITS

import netc
from netc.convert.hub import Unavailable

RESNET = "hf:timm/resnet18.a1_in1k"
CLASSES = {"four": 4, "one": 1, "zero": 0}


@pytest.mark.exhaustive
def test_a_new_head_on_a_frozen_trunk(command, tmp_path):
    pytest.importorskip("huggingface_hub")
    try:
        pretrained = netc.load("resnet18").load_weights(RESNET)
    except Unavailable as error:
        pytest.skip(str(error))
    digits, unseen = np.load(DIGITS), []
    for name, digit in CLASSES.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        images = [Image.fromarray(x).resize((64, 64)) for x in digits["x"][digits["y"] == digit]]
        for number, image in enumerate(images[:40]):
            image.save(tmp_path / "photos" / name / f"{number}.jpg")
        unseen += [np.stack([np.asarray(x) / 255] * 3) for x in images[-10:]]
    np.save(tmp_path / "unseen.npy", np.array(unseen, np.float32))

    net = "resnet18 --set classes=3 --set size=64"
    done = command(
        f"train {net} --weights {RESNET} --freeze stem --freeze blocks "
        "--data photos --out run --epochs 4 --batch 12 --lr 0.01"
    )
    assert (done.status, done.err) == (0, "")
    assert "drawn afresh: classifier" in done.out
    tuned = netc.load("resnet18", classes=3, size=64).open_weights("run/checkpoint.safetensors")
    assert tuned.classes == tuple(CLASSES)
    changed = [name for name, x in tuned.tensors.items() if not np.array_equal(x, pretrained[name])]
    assert changed == ["classifier.weight", "classifier.bias"]

    export = "--weights run/checkpoint.safetensors --batch any --format bytecode -o net.mlirbc"
    assert command(f"compile {net} {export}").status == 0
    program = (
        f"import sys; sys.modules['netc'] = None\n{CONSUMERS[0]}\nimport numpy as np\n"
        "print(np.asarray(run(np.load('unseen.npy'))[0]).argmax(1).tolist())"
    )
    guesses = json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path))
    assert np.mean(guesses == np.repeat(range(3), 10)) >= 0.9
