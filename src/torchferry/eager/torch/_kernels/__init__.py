"""Products of NumPy arrays, in the native library. Operators check the shapes and add autograd."""
