"""Block-wise 8-bit and 4-bit quantisation."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from blockquant._backends import Backend, BackendError, backends, choose_backend

__all__ = ["BLOCK_SIZES", "Backend", "BackendError", "Quantized", "backend", "backends", "dequantize", "quantize"]

BLOCK_SIZES = (64, 128, 256, 512, 1024, 2048, 4096)

backend = choose_backend()


@dataclass(frozen=True)
class Quantized:
    codes: np.ndarray
    """Bytes: one value each at 8 bits, and two at 4, the first in the high half."""
    scales: np.ndarray
    """Each block's largest magnitude."""
    shape: tuple[int, ...]
    bits: int
    block_size: int


def quantize(values: ArrayLike, bits: int = 8, block_size: int = 64, using: Backend | None = None) -> Quantized:
    array = np.asarray(values, dtype=np.float32)
    code_count, scale_count = _sizes(array.size, bits, block_size)
    if not np.isfinite(array).all():
        raise ValueError("cannot quantise infinities or NaN")
    codes, scales = np.empty(code_count, np.uint8), np.empty(scale_count, np.float32)
    if array.size:
        (using or backend).quantize(array.ravel(), array.size, bits, block_size, codes, scales)
    return Quantized(codes, scales, array.shape, bits, block_size)


def dequantize(packed: Quantized, using: Backend | None = None) -> np.ndarray:
    count = math.prod(packed.shape)
    if (packed.codes.size, packed.scales.size) != _sizes(count, packed.bits, packed.block_size):
        raise ValueError(f"the codes and scales do not fit the shape {packed.shape}")
    values = np.empty(count, np.float32)
    if count:
        (using or backend).dequantize(packed.codes, packed.scales, count, packed.bits, packed.block_size, values)
    return values.reshape(packed.shape)


def _sizes(count: int, bits: int, block_size: int) -> tuple[int, int]:
    if bits not in (4, 8):
        raise ValueError(f"bits must be 4 or 8, not {bits}")
    if block_size not in BLOCK_SIZES:
        raise ValueError(f"block_size must be one of {BLOCK_SIZES}, not {block_size}")
    return -(-count * bits // 8), -(-count // block_size)
