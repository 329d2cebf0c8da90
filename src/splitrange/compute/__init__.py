"""Where, and in what precision, one party computes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from splitrange.compute.convolutions import avoid_narrow_strides, use_fast_convolutions
from splitrange.compute.gpus import gpu_problem


@dataclass(frozen=True)
class Compute:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str, precision: str) -> Self:
        """Settles `auto` by asking this machine's hardware."""
        if device == "auto":
            device = "cpu" if gpu_problem() else "cuda"
        chosen = torch.device(device)
        if chosen.type == "cuda":
            # cuDNN would otherwise pick kernels by timing them, and a seed would not repeat.
            torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = False, True
            # Its float32 convolutions would otherwise keep ten bits.
            torch.backends.cudnn.allow_tf32 = False
        if precision == "auto":
            precision = "bfloat16" if _has_native_bfloat16(chosen) else "float32"
        return cls(chosen, precision)

    @property
    def value_bytes(self) -> int:
        return 2 if self.precision == "bfloat16" else 4

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bfloat16")

    def place[ModuleT: nn.Module](self, module: ModuleT) -> ModuleT:
        if (self.device.type, self.precision) == ("cpu", "bfloat16"):
            for layer in module.modules():
                if isinstance(layer, nn.Conv2d) and layer.stride[1] > 1 and layer.padding[1]:
                    layer.register_forward_pre_hook(_drop_idle_stride)
        avoid_narrow_strides(module)
        if getattr(module, "needs_plain_layout", False):
            return module.to(self.device)
        use_fast_convolutions(module)
        return module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]

    def move(self, tensor: Tensor) -> Tensor:
        layout = torch.channels_last if tensor.dim() == 4 else torch.preserve_format
        return tensor.to(self.device, memory_format=layout)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seeds the draws that take no generator (initial weights, dropout), then restores torch's own state."""
        on_gpu = self.device.type == "cuda"
        with torch.random.fork_rng([self.device] if on_gpu else []):
            torch.default_generator.manual_seed(seed)
            if on_gpu:
                torch.cuda.manual_seed_all(seed)
            yield


def _drop_idle_stride(layer: nn.Conv2d, inputs: tuple[Tensor, ...]) -> None:
    """oneDNN's bfloat16 kernel leaves garbage in the weights' gradient when it strides over a map one pixel wide.

    Where the kernel has only one place to be, the stride changes nothing else.
    """
    is_centred = 2 * int(layer.padding[1]) == layer.dilation[1] * (layer.kernel_size[1] - 1)
    if is_centred and inputs and inputs[0].shape[-1] == 1:
        layer.stride = layer.stride[0], 1


def _has_native_bfloat16(device: torch.device) -> bool:
    # Emulated bfloat16 is several times slower than float32.
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
