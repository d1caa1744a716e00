"""The C ABI for Python. Wheels hold these modules, and torchferry's own sessions use them."""
