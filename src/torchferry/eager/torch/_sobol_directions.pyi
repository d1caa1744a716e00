HEXADECIMAL: tuple[str, ...]
