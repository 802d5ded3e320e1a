"""The sizes of well-known models, so that they can be planned offline and without a licence."""

from typing import Any


def _gpt2(layers: int) -> dict[str, Any]:
    sizes = {"vocab_size": 50257, "n_embd": 768, "n_layer": layers, "n_head": 12}
    return {"model_type": "gpt2", **sizes, "n_positions": 1024}


def _llama(*sizes: int, **more: Any) -> dict[str, Any]:
    names = (
        "vocab_size",
        "hidden_size",
        "intermediate_size",
        "num_hidden_layers",
        "num_attention_heads",
        "num_key_value_heads",
        "max_position_embeddings",
    )
    stated = dict(zip(names, sizes, strict=True))
    return {"model_type": "llama", "tie_word_embeddings": False, **stated, **more}


_MISTRAL = (32000, 4096, 14336, 32, 32, 8, 32768)
CONFIGS: dict[str, dict[str, Any]] = {
    "gpt2": _gpt2(12),
    "distilgpt2": _gpt2(6),
    "smollm2-135m": _llama(49152, 576, 1536, 30, 9, 3, 8192, tie_word_embeddings=True),
    "qwen2.5-0.5b": _llama(
        151936, 896, 4864, 24, 14, 2, 32768, model_type="qwen2", tie_word_embeddings=True
    ),
    "mistral-7b": _llama(*_MISTRAL, model_type="mistral"),
    "mixtral-8x7b": _llama(
        *_MISTRAL, model_type="mixtral", num_local_experts=8, num_experts_per_tok=2
    ),
    "llama-2-7b": _llama(32000, 4096, 11008, 32, 32, 32, 4096),
    "llama-3.1-8b": _llama(128256, 4096, 14336, 32, 32, 8, 131072),
    "llama-3.1-70b": _llama(128256, 8192, 28672, 80, 64, 8, 131072),
    "llama-3.1-405b": _llama(128256, 16384, 53248, 126, 128, 8, 131072),
    "qwen3-8b": _llama(151936, 4096, 12288, 36, 32, 8, 40960, model_type="qwen3", head_dim=128),
    "gemma-3-1b": _llama(
        *(262144, 1152, 6912, 26, 4, 1, 32768),
        model_type="gemma3_text",
        head_dim=256,
        sliding_window=512,
        tie_word_embeddings=True,
    ),
    "bloom-176b": {
        "model_type": "bloom",
        "vocab_size": 250880,
        "hidden_size": 14336,
        "n_layer": 70,
        "n_head": 112,
    },
}
# The same models, under their names on the Hugging Face Hub.
HUB_NAMES = {
    "openai-community/gpt2": "gpt2",
    "distilbert/distilgpt2": "distilgpt2",
    "huggingfacetb/smollm2-135m-instruct": "smollm2-135m",
    "qwen/qwen2.5-0.5b": "qwen2.5-0.5b",
    "mistralai/mistral-7b-v0.1": "mistral-7b",
    "mistralai/mixtral-8x7b-v0.1": "mixtral-8x7b",
    "meta-llama/llama-2-7b-hf": "llama-2-7b",
    "meta-llama/llama-3.1-8b": "llama-3.1-8b",
    "meta-llama/llama-3.1-70b": "llama-3.1-70b",
    "meta-llama/llama-3.1-405b": "llama-3.1-405b",
    "qwen/qwen3-8b": "qwen3-8b",
    "google/gemma-3-1b-pt": "gemma-3-1b",
    "bigscience/bloom": "bloom-176b",
}
COURSE_GPT = "course-gpt"


def preset_name(typed: str) -> str:
    name = typed.strip().lower()
    return HUB_NAMES.get(name, name)
