import numpy as np
import pytest

from slatelab.engine.stats.random_bits import draw_raw_integers


@pytest.mark.parametrize("generator_type", [np.random.SFC64, np.random.PCG64])
@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
def test_draws_continue_the_stream_of_numpy(generator_type, dtype):
    rng, reference = np.random.Generator(generator_type(7)), np.random.Generator(generator_type(7))
    for shape in [(3, 5), (7, 4099), (0, 4), (2, 50_001)]:
        size = shape[0] * shape[1]
        words = reference.bit_generator.random_raw(-(-size * dtype().itemsize // 8))
        np.testing.assert_array_equal(draw_raw_integers(rng, *shape, dtype), words.view(dtype)[:size].reshape(shape))
        assert rng.random(dtype=np.float32) == reference.random(dtype=np.float32)  # It buffers half a word.
