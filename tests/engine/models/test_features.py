import numpy as np

from slatelab.engine.models.features import FeatureEncoder, OneHot, Standardization


def test_encoder_standardizes_numbers_and_drops_constants_and_rare_labels():
    numbers, labels = np.tile([1.0, 3.0, np.nan], 25), np.repeat([0.0, 1.0, 2.0, np.nan], [20, 30, 19, 6])
    encoder = FeatureEncoder.fit([numbers, np.ones(75), labels, np.zeros(75)], [False, False, True, True])
    assert encoder.encodings == [Standardization(2, 1), OneHot(), OneHot((1, 0)), OneHot()]
    design = encoder.encode_matrix(np.array([[3, 5, 0, 0], [1e9, 1, 1, 0], [np.nan, 1, 2, 0], [1, 1, np.nan, 1]]))
    np.testing.assert_array_equal(design, [[1, 1, 0, 1], [1, 4, 1, 0], [1, 0, 0, 0], [1, -1, 0, 0]])
