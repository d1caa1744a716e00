"""One Dart app that fits, trains and generates, against Python's sessions with the same seeds."""

import json
import re
import shutil

import pytest
import torch

from tests.support.flutter import PROGRAMS, dart, make_app
from tests.support.program_libraries import (
    AWKWARD_PARAM,
    AWKWARD_SITE,
    language_library,
    pyro_library,
    training_batch,
    training_library,
)
from tests.support.pyro import linear
from torchferry import packages
from torchferry.targets import host

pytestmark = pytest.mark.slow

DATA = linear.data(seed=2, rows=20, columns=3)._asdict()
FRESH = {"x": linear.data(seed=3, rows=4, columns=3).x, "wall": DATA["wall"]}
BATCHES = [training_batch(seed) for seed in range(1, 6)]
PROMPT, AWKWARD = "The café", "\ufeff\0 😀 $x </s> 猫"
CHAT = [{"role": "system", "content": "Hé"}, {"role": "user", "content": "a</s>"}]
CHECKPOINT = "größe $1.safetensors"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    libraries = pyro_library(), training_library(), language_library()
    return {one.name: one.package("flutter", "host", out)[0] for one in libraries}


def _without_chat(library, out, has_tokenizer):
    """The language model's package, had it been compiled with less."""
    llm = {**library.signature["llm"], "has_chat": False, "has_tokenizer": has_tokenizer}
    interfaces = [one for one in library._artifact.interfaces if has_tokenizer or one.key != "text"]
    description = {**library.signature, "llm": llm}
    bundle = packages.Bundle(library.name, description, None, library.build, interfaces=interfaces)
    return packages.write_package("flutter", bundle, [host()], out, "1")[0]


def _snippet(folder):
    return re.search("```dart\n(.*?)```", (folder / "README.md").read_text("utf-8"), re.S)[1]


def _add_shown_programs(folders, app):
    """Each package's example and README, as libraries that the app calls."""
    folders, talker = dict(folders), language_library()
    for name, has_tokenizer in ("no_chat", True), ("no_tokenizer", False):
        folders[name] = _without_chat(talker, app.parent / name, has_tokenizer)
    programs = {}
    for name, folder in folders.items():
        programs[f"{name}_example"] = (folder / "example/example.dart").read_text("utf-8")
        programs[f"{name}_readme"] = _snippet(folder)
    for name, program in programs.items():
        (app / f"bin/{name}.dart").write_text(program, encoding="utf-8")
    imports = "".join(f"import '{name}.dart' as {name};" for name in programs)
    calls = ", ".join(f"'{name}': {name}.main" for name in programs)
    (app / "bin/shown.dart").write_text(f"{imports} final scenarios = {{{calls}}};")


@pytest.fixture(scope="module")
def triggers():
    """A stop sequence that the greedy answer reaches, and a seed that draws the end of text."""
    session = language_library().session()
    pieces = list(session.generate(PROMPT, 20))
    for seed in range(500):
        answer = session.generate(PROMPT, temperature=5, seed=seed)
        if answer.ids and answer.finish_reason == "eos":
            return {"stop": pieces[4][-1] + pieces[5][0], "eos seed": seed}
    raise AssertionError("no seed ends the text")


@pytest.fixture(scope="module")
def app(folders, triggers, tmp_path_factory):
    app = tmp_path_factory.mktemp("kinds") / "app"
    make_app("", list(folders.values()), app)
    shutil.copytree(PROGRAMS / "kinds", app / "bin", dirs_exist_ok=True)
    _add_shown_programs(folders, app)
    states = app / "states"
    (states / "folder").mkdir(parents=True)
    (states / "private").touch(0o600)
    (states / "link").symlink_to("private")
    (states / "dangling").symlink_to("new")
    given = {
        "pyro": {"data": DATA, "fresh": FRESH},
        "training": [(x.flatten(), y) for x, y in BATCHES],
        "language": {"prompt": PROMPT, "awkward": AWKWARD, **triggers},
    }
    request = json.dumps(given, default=torch.Tensor.tolist)
    printed = dart("run", "bin/main.dart", cwd=app, input=request).stdout
    (app / "printed").write_text(printed, encoding="utf-8")
    return app


@pytest.fixture(scope="module")
def outcomes(app):
    return json.loads((app / "outcomes.json").read_text("utf-8"))


def _plain(value):
    """As the app writes it. JSON keeps every bit of a float, so comparisons are exact."""

    def tensor(x):
        dtype = str(x.dtype).removeprefix("torch.")
        return {"dtype": dtype, "shape": list(x.shape), "data": x.flatten().tolist()}

    return json.loads(json.dumps(value, default=tensor))


def _of_nuts(fit):
    ends = fit.last_position, fit.last_step_size, fit.inverse_mass
    faults = {"divergences": fit.divergences, "warnings": fit.warnings}
    return _plain({"samples": fit.samples, "stats": fit.stats, "ends": ends, **faults})


def _of_svi(fit):
    losses = fit.losses.tolist()
    return _plain(
        {"samples": fit.samples, "params": fit.params, "losses": losses, "guide": fit.guide}
    )


@pytest.fixture(scope="module")
def fit():
    return pyro_library().nuts(**DATA, warmup=60, draws=40, chains=2, seed=3)


def test_nuts_draws_as_in_python(outcomes, fit):
    nuts = pyro_library().nuts
    options = {"target_accept": 0.7, "max_depth": 3, "dense_mass": True}
    dense = nuts(**DATA, warmup=50, draws=5, dense_mass=True, seed=0)
    expected = {
        "nuts": fit,
        "nuts, async": nuts(**DATA, warmup=50, draws=20, chains=3, seed=4, **options),
        "warm start": nuts(**DATA, warmup=0, draws=9, seed=1, start=dense),
        "start from values": nuts(**DATA, warmup=9, draws=9, start=[1.0] * 10, seed=0),
        "divergences": nuts(**{**DATA, "wall": -1.0}, warmup=40, draws=30, seed=0),
        "no rows": nuts(DATA["x"][:0], 50.0, DATA["y"][:0], warmup=9, draws=9, seed=0),
    }
    assert AWKWARD_SITE in fit.samples
    assert expected["divergences"].divergences
    for key, one in expected.items():
        assert outcomes[f"pyro: {key}"] == _of_nuts(one), key


def test_svi_fits_as_in_python(outcomes):
    svi = pyro_library().svi
    assert outcomes["pyro: svi"] == _of_svi(svi(**DATA, steps=10, draws=3, seed=2))
    assert outcomes["pyro: svi, to the optimum"] == _of_svi(svi(**DATA, draws=3, seed=2))
    assert outcomes["pyro: svi, table"].splitlines()[0].split()[-1] == "essTail"
    assert AWKWARD_PARAM in outcomes["pyro: svi"]["params"]
    options = {"steps": 30, "lr": 0.05, "final_lr": 0.002, "particles": 2, "draws": 7, "seed": 5}
    for guide in ("normal", "multivariate", "delta", "traced"):
        first = svi(**DATA, steps=20, draws=4, guide=guide, seed=0)
        assert outcomes[f"pyro: svi, {guide}"] == _of_svi(svi(**DATA, **options, start=first))


def test_each_call_draws_anew_and_warnings_are_printed(outcomes, app, fit):
    repeats = [(first == again, first == new) for first, again, new in outcomes["pyro: new seeds"]]
    assert repeats == [(True, False)] * 4
    assert f"bayes: {fit.warnings[0]}" in (app / "printed").read_text("utf-8")


def test_predictions_and_the_density_are_python_s(outcomes, fit):
    library = pyro_library()
    expected = [library.predict(fit, **FRESH, seed=seed) for seed in (6, 7)]
    expected += [library.predict(None, **FRESH, draws=n, seed=n + 3) for n in (5, 6)]
    assert outcomes["pyro: predict"] == _plain(expected)
    density = library.log_density(torch.arange(10.0) / 8, **DATA)
    assert outcomes["pyro: log density"] == [x.tolist() for x in density]


def test_data_take_the_input_s_dtype_if_it_holds_them(outcomes):
    assert outcomes["pyro: counts and flags"] == [
        {"dtype": "int64", "shape": [2, 2], "data": [2, 1, -3, 10**15]},
        {"dtype": "bool", "shape": [2], "data": [1, 0]},
    ]


def test_the_summary_is_python_s_and_outlives_the_model(outcomes, fit):
    summary = fit.summary()
    expected = _plain({site: list(columns.values()) for site, columns in summary.items()})
    assert outcomes["pyro: summary"] == [expected, {"weights": expected["weights"]}]
    tables = (table.splitlines()[1:] for table in (outcomes["pyro: table"], str(summary)))
    for found, wanted in zip(*tables, strict=True):
        (label, *cells), (same_label, *same_cells) = (x.rsplit(None, 9) for x in (found, wanted))
        assert (label, [*map(float, cells)]) == (same_label, [*map(float, same_cells)])


def test_training_and_its_checkpoints_are_python_s(outcomes, app, tmp_path):
    session = training_library().session()
    session.seed(5)
    losses = [session.step(*BATCHES[0]).item()]
    for rates, batch in zip((0.05, [0.001, 0.1]), BATCHES[1:], strict=False):
        session.set_learning_rate(rates)
        losses.append(session.step(*batch).item())
    session.save(tmp_path / "third")
    losses.append(session.step(*BATCHES[3]).item())
    session.save(tmp_path / "fourth")
    assert outcomes["training: losses"] == [*losses, 4]
    assert outcomes["training: seeds"] == [5, False]
    assert outcomes["training: prediction"] == _plain(session(BATCHES[4][0]))
    assert outcomes["training: resumed"] == [3, losses[3]]
    assert (app / "states" / CHECKPOINT).read_bytes() == (tmp_path / "third").read_bytes()
    for file in ("states/private", "states/new", "later"):  # the last follows all the errors
        assert (app / file).read_bytes() == (tmp_path / "fourth").read_bytes()


def test_saving_keeps_links_and_permissions_and_leaves_nothing_behind(app):
    found = {file.name: file.is_symlink() for file in (app / "states").iterdir()}
    files = dict.fromkeys((CHECKPOINT, "folder", "private", "new"), False)
    assert found == {**files, "link": True, "dangling": True}
    assert (app / "states/private").stat().st_mode & 0o777 == 0o600


def _whole(answer, events, text, ids):
    reason = answer.finish_reason.replace("max_tokens", "maxTokens")
    counts = [answer.prompt_tokens, answer.reused_tokens]
    found = {"events": events, "text": text, "ids": ids, "reason": reason, "counts": counts}
    return {**found, "seed": answer.seed}


def _sampling(*values):
    names = "temperature", "top_k", "top_p", "repetition_penalty", "seed"
    return dict(zip(names, values, strict=True))


def test_answers_stream_as_in_python(outcomes, triggers):
    session = language_library().session()

    def check(key, answer):
        assert outcomes[f"language: {key}"] == _whole(answer, [*answer], answer.text, answer.ids)
        return answer.finish_reason

    reasons = [
        check("greedy", session.generate(PROMPT, 20)),
        check("defaults", session.generate(PROMPT, temperature=1, seed=3)),
        check("sampled", session.generate(PROMPT, 30, **_sampling(1.5, 40, 0.8, 1.3, 7))),
        check("stopped", session.generate(PROMPT, stop=["never", triggers["stop"]])),
        check("full context", session.generate(PROMPT, None, stop_at_eos=False)),
        check("end of text", session.generate(PROMPT, temperature=5, seed=triggers["eos seed"])),
    ]
    assert set(reasons) == {"max_tokens", "stop", "context", "eos"}
    session.seed(9)
    check("own generator", session.generate(PROMPT, 8, temperature=1))
    check("chat", session.chat(CHAT, 5, **_sampling(0.9, 30, 0.9, 1.2, 1)))
    ids = session.generate_ids([5, 6, 7], stop_at_eos=False, **_sampling(2, 9, 0.7, 2, 2))
    found = outcomes["language: ids"]
    assert found == _whole(ids, ids, found["text"], ids)
    check("no tokens", session.generate(PROMPT, 0))
    assert outcomes["language: two at once"] == [outcomes["language: full context"]["text"]] * 2
    assert outcomes["language: closed while generating"] == outcomes["language: greedy"]["text"]


def test_the_tokenizer_is_python_s_and_keeps_a_byte_order_mark(outcomes):
    session = language_library().session()
    ids = session.encode(AWKWARD)
    assert outcomes["language: tokenizer"] == [
        ids,
        session.encode(AWKWARD, add_special_tokens=False, split_special_tokens=True),
        AWKWARD,
        session.decode(ids, skip_special_tokens=True),
        session.encode_chat(CHAT),
        session.encode_chat(CHAT, add_generation_prompt=False),
    ]


CANCELLED, CLOSED = "CancelledException: the call was cancelled", "Bad state: the model is closed"
ENDINGS = {
    "pyro: progress": [1, CANCELLED, True],
    "pyro: cancelling": [CANCELLED, True, CANCELLED, True, False],
    "pyro: closed while fitting": CANCELLED,
    "pyro: error in onProgress": "Bad state: mine",
    "language: leaving the loop": ["cancelled", True],
    "language: cancel closes the stream": ["", "cancelled", False],
}
BAD_INPUTS = {
    "pyro: missing data": "the data lack 'y'",
    "pyro: unknown data": "no data named 'Y'; it has [x, wall, y]",
    "pyro: ragged data": "x: expected lists of equal length",
    "pyro: text as data": "wall: expected a number, got String",
    "pyro: NaN in data": "'y'",
    "pyro: fraction as count": "n: element 1 is 2.5, which is no int64",
    "pyro: huge count": "which is no int64",
    "pyro: no chains": "chains: expected 1 to 10000, got 0",
    "pyro: short start": "start: it has 1 latent values",
    "pyro: another guide": "start: its guide is delta, not normal",
    "pyro: missing site": "the samples lack 'weights'",
    "pyro: unknown site": f"no site is named 'nope'; there are {AWKWARD_SITE}",
    "training: bad label": "got 3",
    "training: no targets": "step: expected 2 inputs",
    "training: too few rates": "rates: expected 2, one for each group, got 1",
    "training: negative rate": "learning",
    "training: negative seed": "seed: expected 0 to",
    "training: damaged file": "/damaged: ",
    "training: null in path": "path: expected a name with no null character",
    "language: lone surrogate": "text: not valid Unicode: code unit 3 is a lone surrogate",
    "language: lone surrogate in a chat": "messages[1]: not valid Unicode",
    "language: lone surrogate in a stop": "stop[0]: not valid Unicode",
    "language: lone surrogate to encode": "text: not valid Unicode",
    "language: empty prompt": "the prompt is empty",
    "language: long prompt": "the prompt has 65 tokens, but the context holds 64",
    "language: bad id": "got -1 at position 0",
    "language: bad option": "top_p: expected a number from 0 to 1",
}
OTHER_ERRORS = {
    **{f"{kind}: after close": CLOSED for kind in ("pyro", "training", "language")},
    "language: encode after close": CLOSED,
    "training: missing file": "PathNotFoundException",
    "training: missing folder": "FileSystemException: Cannot save",
    "training: saving over a folder": "FileSystemException: Cannot save",
    "training: overtaking": "Bad state: learner has state; await its earlier calls before step",
}


@pytest.mark.parametrize("scenario", ENDINGS)
def test_progress_and_cancellation(outcomes, scenario):
    assert outcomes[scenario] == ENDINGS[scenario]


def test_cancelling_a_subscription_stops_the_model_itself(outcomes):
    assert outcomes["language: cancelling stops the model"] < 32


@pytest.mark.parametrize("scenario", BAD_INPUTS)
def test_bad_input_is_an_error_that_names_the_cause(outcomes, scenario):
    assert outcomes[scenario].startswith("InputException: ")
    assert BAD_INPUTS[scenario] in outcomes[scenario]


@pytest.mark.parametrize("scenario", OTHER_ERRORS)
def test_other_misuse_is_an_ordinary_error(outcomes, scenario):
    assert outcomes[scenario].startswith(OTHER_ERRORS[scenario])


def test_the_examples_and_readmes_run(outcomes, app):
    assert [error for key, error in outcomes.items() if key.startswith("shown")] == [None] * 10
    printed = (app / "printed").read_text("utf-8")
    assert f"NutsFit(2 x 200 draws of {AWKWARD_SITE}" in printed
    assert "resumed after 5 steps" in printed
    assert printed.count("FinishReason.") == 6


def test_the_packages_are_clean_and_hold_only_their_own_kind(folders):
    out, extensions = folders["bayes"].parent, {}
    dart("pub", "get", "--offline", cwd=_without_chat(language_library(), out / "ids", False))
    for name, folder in folders.items():
        dart("pub", "get", "--offline", cwd=folder)
        exports = (folder / f"lib/{name}.dart").read_text()
        extensions[name] = re.findall("Inference|Training|Language|Seeding", exports)
    assert extensions == {
        "bayes": ["Inference"],
        "learner": ["Training", "Seeding"],
        "talker": ["Language", "Seeding"],
    }
    dart("format", "--output=none", "--set-exit-if-changed", ".", cwd=out)
    dart("analyze", "--fatal-infos", cwd=out)
