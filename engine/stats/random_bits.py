"""Raw random bits: the stream of a NumPy generator, several times as fast as `random_raw` delivers it."""

import numpy as np

from slatelab.engine.arrays import Array
from slatelab.engine.jit import compile_kernel

_MIN_KERNEL_WORDS = 2048  # For fewer, copying the generator's state costs more than the kernel saves.


def draw_raw_integers(rng: np.random.Generator, row_count: int, column_count: int, dtype: type = np.uint32) -> Array:
    """Uniform unsigned integers of shape (`row_count`, `column_count`), sliced from the 64-bit words of `rng`."""
    size, generator = row_count * column_count, rng.bit_generator
    word_count = (size * np.dtype(dtype).itemsize + 7) // 8
    if word_count < _MIN_KERNEL_WORDS or not isinstance(generator, np.random.SFC64):
        words = generator.random_raw(word_count)
    else:
        words, state = np.empty(word_count, np.uint64), generator.state
        _fill_sfc64_words(state["state"]["state"], words)
        generator.state = state
    return words.view(dtype)[:size].reshape(row_count, column_count)


@compile_kernel(allocates=False)
def _fill_sfc64_words(state: Array, words: Array) -> None:
    """Doty-Humphrey's SFC64, with its four `state` words in registers. NumPy reloads them for every output."""
    first, second, third, counter = state[0], state[1], state[2], state[3]
    for index in range(words.size):
        words[index] = word = first + second + counter
        first, second = second ^ (second >> np.uint64(11)), third + (third << np.uint64(3))
        third = (third << np.uint64(24) | third >> np.uint64(40)) + word
        counter += np.uint64(1)
        if counter == 0:  # After 2⁶⁴ words. The exit keeps LLVM from unrolling the loop, which would halve its speed.
            break
    state[0], state[1], state[2], state[3] = first, second, third, counter
