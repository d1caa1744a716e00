"""Trains the wheel's model as an app would, with only the standard library."""

import json
import sys

request = json.load(sys.stdin)
sys.path.insert(0, request["site"])

import tiny_trainer  # noqa: E402

with tiny_trainer.load() as model:
    model.restore(request["restore"])
    report = {"losses": [model.step(*batch).item() for batch in request["batches"]]}
    model.save(request["save"])
    counts = [model.steps_taken().item()]

    inputs, targets = request["batches"][0]
    model.set_learning_rate(0)
    model.step(inputs=inputs, targets=targets)
    counts.append(model.steps_taken().item())
    model.reset()
    counts.append(model.steps_taken().item())

    model.restore(request["save"])
    try:
        model.restore(__file__)
    except tiny_trainer.Error as error:
        report["refusal"] = str(error)
    report["steps"] = [*counts, model.steps_taken().item()]
    report["scores"] = model(inputs[:1]).tolist()
json.dump(report, sys.stdout)
