"""How the functions of `kit.pipeline` do their work.

An image is a `StagedImage` all the way. `decoding` gives it stored values, `preparing` turns them
into model inputs, and `scoring` turns those into an `Outcome`, which is its row in the results.
"""
