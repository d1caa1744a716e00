"""Loads models from an app's layout, and reports their results or errors."""

import importlib
import json
import sys

request = json.load(sys.stdin)
sys.path.insert(0, request["site"])
sys.executable = request["executable"]

report = {}
for name, inputs in request["calls"].items():
    package = importlib.import_module(name)
    try:
        result = package.load()(*inputs)
        report[name] = (result[0] if isinstance(result, tuple) else result).tolist()
    except package.Error as error:
        report[name] = str(error)
json.dump(report, sys.stdout)
