"""``tiercel.quantize``, the layers that it makes, and their format."""
