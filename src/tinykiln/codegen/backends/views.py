"""Other ways to see a layer's input, which let one kernel serve several operators."""

from tinykiln.ir import Shape, Tensor, Window

POINTWISE = Window((1, 1))


def as_one_row(tensor: Tensor) -> Shape:
    """The image on which a dense layer is a pointwise convolution."""
    return 1, tensor.size // tensor.shape[-1], tensor.shape[-1]
