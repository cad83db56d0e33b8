import os
import unittest

from saxpy import saxpy


class SaxpyTest(unittest.TestCase):
    @unittest.skipUnless(os.environ.get("GPUWHEEL_GPU"), "needs a GPU")
    def test_kernel(self):
        assert saxpy(2, range(1000), [1] * 1000) == [2 * x + 1 for x in range(1000)]

    def test_lengths_must_agree(self):
        with self.assertRaises(ValueError):  # noqa: PT027
            saxpy(2, [1, 2], [1])
