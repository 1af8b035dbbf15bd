"""`kit pack`: a model folder from checkpoints, programs, ONNX files or engines."""
