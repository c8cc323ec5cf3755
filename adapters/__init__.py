"""The outside world: ONNX sessions, callables, other libraries' arrays, image and label files."""
