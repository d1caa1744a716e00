# Written as the package is built. Names are joined by spaces, which loads quicker than sets.
VERSION: str
OPERATOR_FAMILIES: str
TENSOR_METHODS: str
TENSOR_PROPERTIES: str
ATTRIBUTES: dict[str, str]
SUBMODULES: dict[str, str]
