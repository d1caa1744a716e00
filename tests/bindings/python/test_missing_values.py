"""Masked elements and pandas' missing values are refused wherever arrays are taken."""

import numpy as np
import pandas as pd
import pytest

import torchferry
from torchferry.bindings.python.errors import InputError
from torchferry.bindings.python.pyro_convert import converted

MASKED = np.ma.masked_equal(np.array([1, -999, 3], np.float32), -999)
MISSING = [
    (MASKED, "masked array with 1 masked element .the first at flat index 1"),
    (list(MASKED), "masked array"),
    ([MASKED], "masked array"),
    ([[1, 2, 3], MASKED], "masked array"),
    (np.ma.masked, "masked array"),
    ([1, pd.NA, 3], "pandas' missing value <NA>"),
    (pd.Series([1, None, 3]), "pandas Series with 1 missing value"),
    (pd.Series([1, None, None], dtype="Int64"), "2 missing values"),
    (pd.array([1, None, 3], dtype="Float32"), "1 missing value"),
    (pd.Categorical([1, None, 3]), "Categorical with 1 missing value"),
    (pd.DataFrame({"a": [1, None, 3]}), "DataFrame with 1 missing value"),
]


@pytest.mark.parametrize(("value", "message"), MISSING, ids=range(len(MISSING)))
def test_they_are_refused_by_name(toolbox_library, toolbox, value, message):
    with pytest.raises(torchferry.InputError, match=f"step: .*{message}"):
        toolbox_library.session().accumulate(value)
    with pytest.raises(toolbox.Error, match=f"step: .*{message}"):
        toolbox.load().accumulate(value)
    with pytest.raises(ValueError, match=message):
        toolbox.Tensor(value, [3], "float32")
    with pytest.raises(InputError, match=f"group: .*{message}"):
        converted(value, {"name": "group", "dtype": "int64", "shape": [3]})


def test_with_nothing_missing_they_are_ordinary(toolbox):
    whole = np.ma.masked_equal(MASKED.filled(2), -999)
    assert toolbox.load().accumulate(whole).tolist() == [2, 3, 4]
    column = converted(pd.Series([1.0, 2.0]), {"name": "group", "dtype": "int64", "shape": [2]})
    assert column.tolist() == [1, 2]
