"""One module for each family of operators. Importing them fills the operator table."""

import importlib

from .._upstream import OPERATOR_FAMILIES

# The build lists them, since an app's importer may be unable to.
for _family in OPERATOR_FAMILIES.split():
    importlib.import_module(_family)
