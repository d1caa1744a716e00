"""Measure a simulated observer's threshold, with the wheel and the standard library alone."""

import math
import random
import warnings
from statistics import fmean

import psychometric

TRIALS = 80
LEVELS = [tenths / 10 for tenths in range(-30, 1)]


def present(level, dice):
    """An app would show the stimulus here. This observer's threshold is -1.9."""
    seen = 0.98 / (1 + math.exp(-(level + 1.9) / 0.1))
    return dice.random() < 0.5 + 0.5 * seen


def entropy(chance):
    return -sum(p * math.log(p) for p in (chance, 1 - chance) if p > 0)


def most_informative_level(model, fit):
    """The one whose answer has the most mutual information with the parameters."""
    chances = model.predict(fit, LEVELS)["chance"].data  # flat, with the levels innermost

    def information(index):
        column = chances[index :: len(LEVELS)]
        return entropy(fmean(column)) - fmean(map(entropy, column))

    return LEVELS[max(range(len(LEVELS)), key=information)]


def run_trials(model, dice):
    levels, answers = [], []
    fit = model.nuts(levels, answers, draws=100, seed=0)  # no trials yet, so this is the prior
    for trial in range(1, TRIALS + 1):
        levels.append(most_informative_level(model, fit))
        answers.append(present(levels[-1], dice))
        fit = model.nuts(levels, answers, start=fit, warmup=100, draws=100, seed=trial)
        estimate = fmean(fit.samples["threshold"].data)
        verdict = "right" if answers[-1] else "wrong"
        print(f"trial {trial:2}  level {levels[-1]:4.1f}  {verdict}  threshold {estimate:.2f}")
    return levels, answers, fit


def main():
    with psychometric.load() as model:
        with warnings.catch_warnings():  # so few draws choose a level well, but are no result
            warnings.simplefilter("ignore", psychometric.ConvergenceWarning)
            levels, answers, fit = run_trials(model, random.Random(0))
        fit = model.nuts(levels, answers, start=fit, draws=2000, target_accept=0.95, seed=0)
    print(fit.summary("threshold", "width", "lapse"))
    print(fit.divergences, "divergences")


if __name__ == "__main__":
    main()
