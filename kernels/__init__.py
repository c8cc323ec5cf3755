"""The hot array operations. Each has a NumPy definition and, in a `.cu` file, a CUDA twin.

The public functions take NumPy or CuPy arrays and pick the twin by the array's type. Images are
(rows, channels, height, width), contiguous float32, in [0, 1] pixel units.
"""
