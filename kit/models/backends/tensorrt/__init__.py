"""TensorRT 10 and 11 and TensorRT-RTX, as one code path: building, storing and running engines."""
