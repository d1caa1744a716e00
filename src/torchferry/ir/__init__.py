"""The compiler's own representation of a program: tensors, sizes, loops and tuned operators."""
