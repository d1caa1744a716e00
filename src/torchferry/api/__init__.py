"""The public interface: `compile`, and the library that it returns."""
