"""This package turns an ONNX model into one that also gives the gradient of its scores."""
