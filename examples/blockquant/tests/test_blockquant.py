import dataclasses
import os

import numpy as np
import pytest

import blockquant


def reference(values, bits, block_size):
    """Return codes, scales and restored values, computed with NumPy."""
    top = np.float32(2 ** (bits - 1) - 1)
    blocks = np.pad(values, (0, -values.size % block_size)).reshape(-1, block_size)
    scales = np.abs(blocks).max(axis=1, keepdims=True)
    levels = np.rint(np.divide(blocks, scales, out=np.zeros_like(blocks), where=scales > 0) * top)
    codes = (levels + top + 1).astype(np.uint8).ravel()
    packed = codes[: values.size] if bits == 8 else (codes[0::2] << 4 | codes[1::2])[: (values.size + 1) // 2]
    return packed, scales.ravel(), (levels / top * scales).ravel()[: values.size]


def check_against_numpy(values, bits, block_size, backend):
    packed = blockquant.quantize(values, bits, block_size, using=backend)
    codes, scales, restored = reference(values, bits, block_size)
    np.testing.assert_array_equal(packed.scales, scales)
    np.testing.assert_array_equal(packed.codes, codes)
    np.testing.assert_array_equal(blockquant.dequantize(packed, using=backend), restored)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("block_size", blockquant.BLOCK_SIZES)
def test_matches_numpy(backend, bits, block_size):
    generator = np.random.default_rng(block_size)
    for count in (1, block_size - 1, block_size, 37 * block_size + 33):
        check_against_numpy(generator.standard_normal(count, dtype=np.float32), bits, block_size, backend)


def test_more_values_than_one_grid_holds(backend):
    check_against_numpy(np.random.default_rng(1).standard_normal(5_000_001, dtype=np.float32), 4, 64, backend)


def test_the_largest_value_is_found_in_every_lane(backend):
    values = np.ones((128, 128), np.float32) - 3 * np.eye(128, dtype=np.float32)
    assert blockquant.quantize(values, block_size=128, using=backend).scales.tolist() == [2] * 128


@pytest.mark.parametrize("bits", [4, 8])
def test_error_is_at_most_half_a_step(backend, bits):
    values = np.random.default_rng(2).uniform(-1, 1, (50, 64)).astype(np.float32).T
    restored = blockquant.dequantize(blockquant.quantize(values, bits, using=backend), using=backend)
    assert restored.shape == values.shape
    assert np.abs(restored - values).max() <= 0.5 / (2 ** (bits - 1) - 1) + 1e-6


@pytest.mark.parametrize("values", [[], [0.0] * 100, [3e38, -3e38], [1e-42, 0]])
def test_extremes_survive(backend, values):
    restored = blockquant.dequantize(blockquant.quantize(values, using=backend), using=backend)
    np.testing.assert_array_equal(restored, np.array(values, np.float32))


def test_import_takes_the_gpu_where_there_is_one():
    assert blockquant.backend.name in blockquant.backends()
    if os.environ.get("GPUWHEEL_GPU"):
        assert blockquant.backend.name != "cpu"


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="bits"):
        blockquant.quantize([1], bits=3)
    with pytest.raises(ValueError, match="block_size"):
        blockquant.quantize([1], block_size=32)
    with pytest.raises(ValueError, match="NaN"):
        blockquant.quantize([np.nan])
    with pytest.raises(ValueError, match="shape"):
        blockquant.dequantize(dataclasses.replace(blockquant.quantize([1]), shape=(1000,)))
