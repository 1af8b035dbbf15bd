"""Reading and rewriting ONNX graphs. Importing any of these modules loads onnx."""
