"""From stored values to the model's input.

`intensity` and `geometry` decide what happens to an image. `cpu` and `gpu` only apply that.
"""
