"""The C ABI in each language, one folder for each."""
