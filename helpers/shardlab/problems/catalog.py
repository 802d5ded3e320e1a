"""The real models and GPUs that problems are about. Tests compare them with the planner's.

They are listed apart from the planner's, because a change here changes every quiz.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class PublishedModel:
    name: str
    billions: float  # of parameters, rounded as a question states them
    layers: int
    width: int
    heads: int
    kv_heads: int

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    def __str__(self) -> str:
        return f"{self.name} ({self.billions:g} billion parameters)"


@dataclass(frozen=True)
class GpuRates:
    name: str
    tflops: int  # the peak for dense bf16 matmuls
    memory_gb_s: int


MODELS = (
    PublishedModel("Llama 3.2 1B", 1.24, 16, 2048, 32, 8),
    PublishedModel("Llama 3.2 3B", 3.21, 28, 3072, 24, 8),
    PublishedModel("Llama 2 7B", 6.74, 32, 4096, 32, 32),
    PublishedModel("Mistral 7B", 7.24, 32, 4096, 32, 8),
    PublishedModel("Llama 3.1 8B", 8.03, 32, 4096, 32, 8),
    PublishedModel("Llama 2 13B", 13.0, 40, 5120, 40, 40),
    PublishedModel("Llama 3.1 70B", 70.6, 80, 8192, 64, 8),
    PublishedModel("Llama 3.1 405B", 406, 126, 16384, 128, 8),
)
SMALL_MODELS = tuple(model for model in MODELS if model.billions < 20)

GPUS = (
    GpuRates("A100 80GB", 312, 2039),
    GpuRates("H100", 989, 3350),
    GpuRates("H200", 989, 4800),
    GpuRates("B200", 2250, 8000),
)
GPU_COUNTS = (4, 6, 8, 12, 16, 24, 32, 40, 48, 64, 96, 128)
