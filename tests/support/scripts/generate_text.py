"""Uses a language model's wheel as an app would."""

import importlib
import json
import sys

request = json.load(sys.stdin)
sys.path.insert(0, request["site"])
package = importlib.import_module(request["name"])
with package.load() as model:
    try:
        model.generate("")
    except package.Error as error:
        refusal = str(error)
    generation = model.generate(request["text"], 12)
    report = {
        "version": sys.version_info[:2],
        "refusal": refusal,
        "is_generation": isinstance(generation, package.Generation),
        "text": "".join(generation),
        "ids": model.generate_ids(model.encode(request["text"]), 12),
        "reply": model.chat(request["messages"], 12).text,
    }
print(json.dumps(report))
