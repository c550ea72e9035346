import numpy as np
from flwr.app import Array, ArrayRecord
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import sampled_from

from fed_protocol.messages import from_record, to_record


@given(arrays(sampled_from(["float32", "int64"]), array_shapes(max_dims=3)))
def test_our_encoding_and_flowers_read_each_other(array):
    for laid_out in (array, np.asfortranarray(array)):
        np.testing.assert_array_equal(to_record({"a": laid_out})["a"].numpy(), array, strict=True)
        decoded = from_record(ArrayRecord({"a": Array(laid_out)}))["a"]
        np.testing.assert_array_equal(decoded, array, strict=True)
