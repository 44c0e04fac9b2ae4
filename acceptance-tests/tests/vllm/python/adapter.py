"""Usage: adapter.py MODEL_FOLDER ADAPTER_FOLDER

Writes a LoRA adapter for a Llama model, in PEFT's format. Its weights are random, and large enough to change an answer.
"""

import json
import sys
from pathlib import Path

import numpy
from safetensors.numpy import save_file

RANK = 8
MODULE = "o_proj"


def main(model, adapter):
    config = json.loads((model / "config.json").read_text())
    width, random = config["hidden_size"], numpy.random.default_rng(0)
    weights = {}
    for layer in range(config["num_hidden_layers"]):
        module = f"base_model.model.model.layers.{layer}.self_attn.{MODULE}"
        for matrix, shape in {"A": (RANK, width), "B": (width, RANK)}.items():
            weights[f"{module}.lora_{matrix}.weight"] = random.normal(0, 0.3, shape).astype("float32")

    adapter.mkdir(parents=True)
    save_file(weights, adapter / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": [MODULE]}
    (adapter / "adapter_config.json").write_text(json.dumps(settings))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
