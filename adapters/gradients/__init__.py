"""The gradient of an ONNX model's scores with respect to its image, as another ONNX model."""
