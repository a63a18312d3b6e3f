"""Downloads SmolLM2-135M-Instruct, and writes it as a GGUF file of 8-bit weights.

Usage: convert.py OUTPUT. conda-forge's llama.cpp comes without a converter.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Weights = NDArray[np.float32]


def add_architecture(out: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    out.add_name(MODEL)
    out.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    out.add_context_length(config["max_position_embeddings"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(out: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=lambda token: ids[token])
    control = {added["content"] for added in tokenizer["added_tokens"] if added["special"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens])
    out.add_token_merges(tokenizer["model"]["merges"])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)


def read_safetensors(path: Path) -> Iterator[tuple[str, Weights]]:
    """Yields each tensor by name. The safetensors library cannot give bfloat16 to numpy."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
        header.pop("__metadata__", None)
        for name, entry in sorted(header.items()):
            if entry["dtype"] != "BF16":
                sys.exit(f"{name} is {entry['dtype']}, not BF16")
            begin, end = entry["data_offsets"]
            file.seek(data_start + begin)
            upper_halves = np.frombuffer(file.read(end - begin), "<u2").astype(np.uint32)
            yield name, (upper_halves << 16).view(np.float32).reshape(entry["shape"])


def interleave(weights: Weights, heads: int) -> Weights:
    """Puts the rows that rotate together side by side. Hugging Face keeps them in the two halves of each head."""
    rows, columns = weights.shape
    return weights.reshape(heads, 2, -1, columns).swapaxes(1, 2).reshape(rows, columns)


def add_tensors(out: gguf.GGUFWriter, config: dict[str, Any], path: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in read_safetensors(path):
        if name.endswith("q_proj.weight"):
            weights = interleave(weights, config["num_attention_heads"])
        elif name.endswith("k_proj.weight"):
            weights = interleave(weights, config["num_key_value_heads"])
        gguf_name = names.get_name(name, try_suffixes=[".weight"])
        if gguf_name is None:
            sys.exit(f"GGUF has no name for {name}")
        kind = gguf.GGMLQuantizationType.F32 if weights.ndim == 1 else gguf.GGMLQuantizationType.Q8_0
        out.add_tensor(gguf_name, gguf.quantize(weights, kind), raw_dtype=kind)


def main(output: Path) -> None:
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        work = Path(folder)
        snapshot_download(MODEL, local_dir=work, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"])
        config = json.loads((work / "config.json").read_bytes())

        out = gguf.GGUFWriter(work / output.name, "llama")
        add_architecture(out, config)
        add_tokenizer(out, config, json.loads((work / "tokenizer.json").read_bytes()))
        add_tensors(out, config, work / "model.safetensors")
        out.write_header_to_file()
        out.write_kv_data_to_file()
        out.write_tensors_to_file()
        out.close()
        (work / output.name).replace(output)  # so that an interrupted run leaves no part of a model


if __name__ == "__main__":
    main(Path(sys.argv[1]))
