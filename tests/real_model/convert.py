"""Write a SmolLM2 checkpoint in llama.cpp's format, without torch."""

import json


def to_gguf(checkpoint, target):
    import gguf

    config = json.loads((checkpoint / "config.json").read_text())
    heads, shared_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((checkpoint / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens]
    )
    gguf.SpecialVocab(checkpoint, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    small = gguf.GGMLQuantizationType.Q8_0
    for name, weights in _tensors(checkpoint / "model.safetensors"):
        if ".q_proj" in name or ".k_proj" in name:
            # llama.cpp rotates neighbouring rows of a head, and the checkpoint its two halves.
            count = heads if ".q_proj" in name else shared_heads
            halves = weights.reshape(count, 2, -1, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        name = names.get_name(name, try_suffixes=(".weight",))
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quantize(weights, small), raw_dtype=small)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(file):
    """Yield each bfloat16 tensor as float32, whose upper half it is."""
    import numpy as np

    data = np.memmap(file, mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    for name, tensor in json.loads(data[8:start].tobytes()).items():
        if name != "__metadata__":
            assert tensor["dtype"] == "BF16"
            first, last = tensor["data_offsets"]
            halves = np.asarray(data[start + first : start + last]).view(np.uint16)
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])
