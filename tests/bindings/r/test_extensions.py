"""Pyro, training and language libraries as R packages, against the Python session."""

import json
import os
from functools import cache

import pytest
import torch
from safetensors.torch import load_file

from tests.support import program_libraries as libraries
from tests.support.program_libraries import AWKWARD_PARAM, AWKWARD_SITE, CONTEXT, GRID_MEANS
from tests.support.pyro import linear
from tests.support.r import HELP_CHECKS, as_r, emitted, install, run_program
from torchferry.bindings.r.syntax import literal

pytestmark = pytest.mark.slow

MAKERS = {
    "bayes": libraries.pyro_library,
    "learner": libraries.training_library,
    "talker": lambda: libraries.language_library("int4"),
}
DATA = linear.data(rows=12, columns=3)
SITES = [AWKWARD_SITE, "rate/day", "weights", "wait"]
OPENINGS = {
    "bayes": f"""
        x <- {as_r(DATA.x)}; wall <- {linear.NO_WALL}; y <- {as_r(DATA.y)}
        data <- list(x = x, wall = wall, y = y)
        quick <- function(...) model$nuts(data, warmup = 30, draws = 10, chains = 2, ...)
        globalCallingHandlers(
          torchferry_convergence_warning = function(condition) invokeRestart("muffleWarning")
        )
    """,
    "learner": "batches <- list({})".format(
        ", ".join("list({}, {})".format(*map(as_r, libraries.training_batch(n))) for n in range(6))
    ),
    "talker": """
        hex <- function(text) paste0('"', paste(charToRaw(text), collapse = ""), '"')
        show <- function(it) {
          counts <- toString(c(it$prompt_tokens, it$reused_tokens))
          cat("[", hex(it$text), ", [", toString(it$ids), '], "', it$finish_reason, '", ', counts,
              "]\\n", sep = "")
        }
    """,
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Installs a package on first use, in an ASCII locale, where any warning of gcc is an error."""
    out = tmp_path_factory.mktemp("r")
    (out / "Makevars").write_text("CFLAGS = -Wall -Wextra -Werror\nMODEL_FLAGS += -O0\n")

    @cache
    def library_with(name):
        tarball = MAKERS[name]().package("r", out=out)[1]
        settings = {"R_MAKEVARS_USER": str(out / "Makevars"), "LC_ALL": "C"}
        return install(["--no-byte-compile", "--no-test-load", tarball], out / name, **settings)

    return library_with


@pytest.fixture
def run(installed):
    def run_in(name, program, **variables):
        opening = f"library({name})\nmodel <- load_model(threads = 2)\n{OPENINGS[name]}\n"
        return run_program(opening + program, installed(name), **variables)

    return run_in


def assert_emitted(printed, expected):
    found = emitted(printed)
    assert len(found) == len(expected)
    for got, wanted in zip(found, expected, strict=True):
        torch.testing.assert_close(got, torch.atleast_1d(wanted).double(), rtol=0, atol=0)


def assert_refused(run, name, cases, before="", after=""):
    program = "\n".join(f"writeLines(refusal_of({call}))" for call in cases)
    lines = run(name, f"{before}\n{program}\n{after}").splitlines()
    for (call, message), line in zip(cases.items(), lines, strict=True):
        assert message in line, call


@pytest.mark.parametrize(
    ("name", "members", "topics"),
    [
        ("bayes", "log_density nuts svi predict", "pyro"),
        (
            "learner",
            "forward step set_learning_rate steps_taken save restore seed initial_seed",
            "training",
        ),
        (
            "talker",
            "forward generate chat generate_ids encode encode_chat decode seed initial_seed",
            "llm",
        ),
    ],
)
def test_each_kind_has_its_own_members_and_help_and_the_fastest_kernels(run, name, members, topics):
    listing = "cat(model$isa, utils::.DollarNames(model), '|', names(tools::Rd_db(package)))"
    found, pages = run(name, f"package <- '{name}'\n{HELP_CHECKS}\n{listing}").split("|")
    common = ["reset", "close", "labels", "signature", "isa"]
    common += ["backend", "backend_notice", "use_backend"]
    assert found.split() == [MAKERS[name]().session().isa, *members.split(), *common]
    own = {page.removesuffix(".Rd") for page in pages.split()}
    assert own - {"load_model", "package", "predict", "random"} == {topics}


def test_nuts_and_its_warm_start_give_pythons_draws(run):
    printed = run(
        "bayes",
        """
        first <- model$nuts(x[1:5, ], y = y[1:5], wall, warmup = 60, draws = 9, chains = 3,
                            seed = 4, target_accept = 0.9, max_depth = 6, dense_mass = TRUE)
        second <- model$nuts(data, warmup = 5, draws = 7, chains = 2, seed = 5, start = first)
        third <- quick(seed = 6, start = 1:10 / 8)
        for (fit in list(first, second, third))
          for (it in c(fit$samples, fit$stats, list(fit$inverse_mass, fit$divergences))) emit(it)
        for (it in model$log_density(1:10 / 8, x, wall, y)) emit(it)
        """,
    )
    session, z = libraries.pyro_library().session(), torch.arange(1, 11).double() / 8
    tuning = {"target_accept": 0.9, "max_depth": 6, "dense_mass": True}
    first = session.nuts(*DATA.first(5), warmup=60, draws=9, chains=3, seed=4, **tuning)
    second = session.nuts(*DATA, warmup=5, draws=7, chains=2, seed=5, start=first)
    third = session.nuts(*DATA, warmup=30, draws=10, chains=2, seed=6, start=z)
    expected = []
    for fit in first, second, third:
        expected += *fit.samples.values(), *fit.stats.values()
        expected += fit.inverse_mass, torch.tensor(fit.divergences)
    assert_emitted(printed, [*expected, *session.log_density(z, *DATA)])


def test_svi_and_predictions_give_pythons_draws(run):
    printed = run(
        "bayes",
        """
        for (guide in list(NULL, "normal", "multivariate", "delta")) {
          fit <- model$svi(data, steps = 9, lr = 0.1, final_lr = 0.02, particles = 2, guide = guide,
                           seed = 1)
          fit <- model$svi(data, steps = 6, draws = 5, seed = 2, start = fit)
          for (it in c(fit$samples, fit$params, list(fit$losses))) emit(it)
        }
        emit(model$svi(data, seed = 2)$state)
        fit <- quick(seed = 3)
        new <- x[1:4, ]
        predicted <- predict(fit, newdata = new, seed = 7)
        stopifnot(
          identical(names(predicted), c("wait", "y")),
          identical(predicted, model$predict(rev(fit$samples), new, wall, NULL, seed = 7)),
          identical(predicted, predict(fit, as.matrix(as.data.frame(new)), seed = 7)),
          identical(predicted, predict(fit, list(wall = 1, x = new), seed = 7))
        )
        for (it in c(predicted, model$predict(NULL, new, draws = 3, seed = 8))) emit(it)
        """,
    )
    session, expected = libraries.pyro_library().session(), []
    for guide in None, "normal", "multivariate", "delta":
        fit = session.svi(*DATA, steps=9, lr=0.1, final_lr=0.02, particles=2, guide=guide, seed=1)
        fit = session.svi(*DATA, steps=6, draws=5, seed=2, start=fit)
        expected += *fit.samples.values(), *fit.params.values(), fit.losses
    expected.append(session.svi(*DATA, seed=2).state)
    fit = session.nuts(*DATA, warmup=30, draws=10, chains=2, seed=3)
    expected += session.predict(fit, DATA.x[:4], seed=7).values()
    expected += session.predict(None, DATA.x[:4], draws=3, seed=8).values()
    assert_emitted(printed, expected)


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_a_saved_fit_names_each_variable_as_r_indexes_it(run, locale):
    printed = run(
        "bayes",
        f"""
        site <- {literal(AWKWARD_SITE)}
        stopifnot({literal(AWKWARD_PARAM)} %in% names(model$svi(data, steps = 1)$params))
        saveRDS(model$nuts(data, warmup = 100, draws = 50, chains = 2, seed = 1), "fit.rds")
        close(model)
        fit <- readRDS("fit.rds")
        draws <- as.array(fit)
        table <- summary(fit)
        shown <- capture.output(fit)
        stopifnot(
          identical(names(fit$samples), as.character({literal(SITES)})),
          identical(names(dimnames(draws)), c("iteration", "chain", "variable")),
          identical(dimnames(draws)$variable, table$variable),
          identical(as.matrix(fit)[51, ], draws[1, 2, ]),
          identical(summary(fit, "weights")$sd, table$sd[8:10]),
          startsWith(shown[1], "<bayes fit: 2 x 50 draws by NUTS, with 0 divergences"),
          any(grepl("weights[3]", shown, fixed = TRUE)),
          dim(predict(fit, x)$y) == c(2, 50, 12)
        )
        emit(draws[, , paste0(site, "[1,3]")])
        emit(draws[, , "wait"])
        emit(unlist(table[table$variable == paste0(site, "[2,1]"), -1]))
        """,
        LC_ALL=locale,
    )
    fit = libraries.pyro_library().nuts(*DATA, warmup=100, draws=50, chains=2, seed=1)
    row = torch.stack([value[1, 0] for value in fit.summary()[AWKWARD_SITE].values()])
    assert abs(row[0] - GRID_MEANS[1, 0]) < 1
    assert_emitted(printed, [fit.samples[AWKWARD_SITE][:, :, 0, 2].T, fit.samples["wait"].T, row])


def test_a_fit_warns_as_in_python_and_matches_later_columns_by_name(run):
    printed = run(
        "bayes",
        """
        frame <- data.frame(u = x[, 1], v = x[, 2], w = x[, 3])
        fit <- withCallingHandlers(
          model$nuts(frame, wall, y, warmup = 30, draws = 10, chains = 2, seed = 3),
          torchferry_convergence_warning = function(it) writeLines(conditionMessage(it))
        )
        expected <- predict(fit, x, seed = 1)
        later <- function(x) model$nuts(x, wall, y, draws = 5, seed = 1, start = fit)
        stopifnot(
          length(fit$warnings) > 0,
          identical(expected, predict(fit, newdata = cbind(frame[3:1], note = "a"), seed = 1)),
          identical(expected, model$predict(fit, x = as.matrix(frame[c(2, 1, 3)]), seed = 1)),
          identical(later(frame), later(frame[3:1]))
        )
        """,
    )
    fit = libraries.pyro_library().nuts(*DATA, warmup=30, draws=10, chains=2, seed=3)
    assert tuple(printed.splitlines()) == fit.warnings


def test_sampling_reports_progress_and_can_be_ended(run):
    printed = run(
        "bayes",
        """
        set.seed(1); before <- quick(); other <- quick()
        shares <- NULL
        invisible(quick(progress = function(done) { gc(); shares <<- c(shares, done) }))
        stopifnot(!is.unsorted(shares), shares[1] < 1, sum(shares == 1) == 1)
        bar <- capture.output(invisible(quick(progress = TRUE)), type = "message")
        stopifnot(any(grepl("100%", bar)))

        endless <- function(report) model$nuts(data, warmup = 1e7, draws = 1, progress = report)
        writeLines(error_of(endless(function(done) if (done > 0) close(model))))
        signal <- function(done) tools::pskill(Sys.getpid(), tools::SIGINT)
        writeLines(tryCatch(endless(signal), interrupt = function(condition) "interrupted"))
        limited <- function(call) { setTimeLimit(elapsed = 0.2, transient = TRUE); call }
        slow <- function() model$svi(data, lr = 0.01, particles = 1e6)
        writeLines(tryCatch(limited(slow()), error = conditionMessage))

        set.seed(1)
        stopifnot(identical(before, quick()), !identical(before$samples, other$samples))
        stopifnot(identical(other, quick(seed = other$seed)))
        for (fit in list(other, NULL)) {
          drawn <- model$predict(fit, x)
          stopifnot(identical(drawn, model$predict(fit, x, seed = attr(drawn, "seed"))))
          stopifnot(drawn$y != model$predict(fit, x)$y)
        }
        """,
    )
    busy = "the model is in the middle of another call"
    assert printed.splitlines() == [busy, "interrupted", "reached elapsed time limit"]


def test_bad_input_to_a_sampler_is_refused_by_name(run):
    cases = {
        "model$nuts(x, wall)": "nuts(x, wall, y): 'y' is missing",
        "model$nuts(x, wall, y, 1)": "got 4",
        "model$nuts(x, wall, y, chain = 1)": "no input or option is named 'chain'",
        "model$nuts(x, wall, y = y, y = y)": "'y' is given twice",
        "model$nuts(x, wall, replace(y, 3, NA))": "y: NA at [3]",
        "model$nuts(x, wall, replace(y, 3, NaN))": "'y'",
        "model$nuts(x, wall, y[-1])": "y: expected",
        "model$nuts(data, draws = 0)": "draws: expected 1 to",
        "model$nuts(data, draws = NULL)": "draws: expected numbers, got NULL",
        "model$nuts(data, chains = 1:2)": "chains: expected",
        "model$nuts(data, warmup = 0.5)": "warmup: 0.5",
        "quick(seed = NA)": "seed: NA",
        "quick(start = 1:3)": "start",
        "quick(start = guided)": "start: expected a fit from this model's nuts()",
        "quick(progress = 'yes')": "progress: expected",
        "model$svi(data, start = fit)": "start: expected a fit from this model's svi()",
        "model$svi(data, start = guided, guide = 'delta')": "its guide is 'traced', not 'delta'",
        "model$svi(data, guide = NA)": "guide: expected one of normal, multivariate, delta, traced",
        "model$predict(x = x)": "the first argument is a fit",
        "model$predict(x, x)": "fit: expected a fit",
        "model$predict(fit, x, draws = 2)": "draws: it is for the prior",
        "model$predict(fit$samples[-2], x)": "no draws of site 'rate/day'",
        "model$predict(replace(fit$samples, 'weights', NA), x)": "weights: NA",
        "model$predict(replace(fit$samples, 'weights', 1), x)": "weights: expected",
        "summary(fit, 'weight')": "sites: expected some of",
        "predict(fit, as.data.frame(x))": "x: there are no names to match",
        "predict(model$svi(as.data.frame(x), wall, y), data.frame(V1 = 1))": "column named 'V2'",
        "predict(fit)": "'x' is missing",
    }
    fits = "fit <- quick(); guided <- model$svi(data, steps = 1)"
    assert_refused(run, "bayes", cases, fits, "invisible(quick())")


def test_training_follows_python_and_they_share_checkpoints(run, tmp_path):
    session, expected = libraries.training_library().session(), []
    batches = [libraries.training_batch(number) for number in range(6)]
    session.seed(9)
    for rates, pair in ([0.05, 0.05], batches[:2]), ([0.1, 0.001], batches[2:4]):
        session.set_learning_rate(rates)
        expected += [session.step(*batch) for batch in pair]
    session.save(tmp_path / "python")
    expected += [session.step(*batch) for batch in batches[4:]]
    expected += session(batches[0][0][:3]), torch.tensor(6)
    printed = run(
        "learner",
        f"""
        train <- function(numbers) for (batch in batches[numbers]) emit(model$step(batch))
        model$seed(9)
        model$set_learning_rate(0.05); train(1:2)
        model$set_learning_rate(c(0.1, 0.001)); train(3:4)
        model$save("{tmp_path}/r")
        model <- unserialize(serialize(model, NULL))
        writeBin(as.raw(1:99), "junk")
        stopifnot(grepl("^junk: ", refusal_of(model$restore("junk"))))
        stopifnot(grepl("restore()", error_of(train(5)), fixed = TRUE))
        stopifnot(grepl("restore()", error_of(model$seed(1)), fixed = TRUE))
        model$restore("{tmp_path}/python")
        train(5:6)
        emit(predict(model, batches[[1]][[1]][1:3, ])); emit(model$steps_taken())
        """,
    )
    assert_emitted(printed, expected)
    assert (tmp_path / "r").read_bytes() == (tmp_path / "python").read_bytes()
    assert load_file(tmp_path / "r")["3.weight"].shape == (3, 16)


def test_saving_keeps_links_and_permissions_and_leaves_nothing_else(run, tmp_path):
    name = "caf\xe9 *猫"
    (tmp_path / "link").symlink_to("private")
    (tmp_path / "circle").symlink_to("circle")
    printed = run(
        "learner",
        f"""
        setwd("{tmp_path}")
        model$save("link"); Sys.chmod("private", "600"); stopifnot(file.link("private", "old"))
        invisible(model$step(batches[[1]]))
        for (path in c("link", "stdin", {literal(name)})) {{
          model$save(path); model$reset(); model$restore(path)
          stopifnot(model$steps_taken() == 1)
        }}
        for (path in c("none/file", ".", "circle")) writeLines(error_of(model$save(path)))
        for (path in c("none", ".")) writeLines(error_of(model$restore(path)))
        model$restore("old")
        stopifnot(model$steps_taken() == 0)
        """,
        LC_ALL="C",
    )
    assert printed.splitlines() == [
        "cannot write 'none/file': No such file or directory",
        "cannot write '.': it is a folder",
        "cannot write 'circle': its links go round in a circle",
        "cannot read 'none': there is no such file",
        "cannot read '.': it is a folder",
    ]
    assert set(os.listdir(tmp_path)) == {"link", "private", "old", "circle", "stdin", name}
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600


def test_bad_input_to_training_changes_nothing(run):
    before = """
        x <- batches[[1]][[1]]
        model$save("before"); bytes <- readBin("before", "raw", 1e5)
        writeBin(head(bytes, -1), "short"); cat("", file = "empty")
        writeBin(replace(bytes, 3000, !bytes[3000]), "damaged")
    """
    cases = {
        "model$step(x, rep(3, 8))": "targets: expected an index from 0 to 2, got 3",
        "model$step(x, factor(1:8))": "targets: expected numbers, got a factor",
        "model$step(x * NaN, rep(0, 8))": "not finite",
        "model$set_learning_rate(-1)": "learning",
        "model$set_learning_rate(1:3)": "learning_rate: expected float64[2]",
        "model$set_learning_rate(NA_real_)": "learning_rate: NA",
        "model$seed(-1)": "seed: expected 0 to",
        "model$save(NA)": "path: expected",
        **{f"model$restore('{name}')": f"{name}: " for name in ("short", "empty", "damaged")},
    }
    after = "model$save('after'); stopifnot(identical(readBin('after', 'raw', 1e5), bytes))"
    assert_refused(run, "learner", cases, before, after)


def shown(generation):
    text = generation.text.replace("\0", "\ufffd").encode().hex()
    counts = generation.prompt_tokens, generation.reused_tokens
    return [text, generation.ids, generation.finish_reason, *counts]


def test_generation_gives_pythons_text_with_every_option(run):
    session, prompt = MAKERS["talker"]().session(), "the caf\xe9 你"
    pieces = list(MAKERS["talker"]().session().generate(prompt, 12))
    stop = next(piece for piece in pieces[3:] if "\0" not in piece and "\ufffd" not in piece)
    sampling = {"temperature": 1.5, "top_k": 50, "top_p": 0.8, "repetition_penalty": 1.3, "seed": 3}
    options = [{}, {"stop": ["never", stop]}, sampling, {"max_tokens": None, "stop_at_eos": False}]
    options = [{"max_tokens": 12, **one} for one in options]
    expected = [shown(session.generate(prompt, **one)) for one in options]
    assert [one[2] for one in expected] == ["max_tokens", "stop", "max_tokens", "context"]
    chat = [{"role": "system", "content": "</s>\xe9"}, {"role": "user", "content": "the"}]
    expected += [shown(session.chat(one, 5)) for one in (chat, chat, chat, chat[1:])]
    session.seed(5)
    expected += [shown(session.generate("a", 5, temperature=2)) for _ in range(2)]
    ids = session.generate_ids([5, 6, 7], 4)
    printed = run(
        "talker",
        f"""
        prompt <- {literal(prompt)}
        for (options in {literal(options)}) show(do.call(model$generate, c(prompt, options)))
        said <- c(system = "</s>\\u00e9", user = "the")
        frame <- data.frame(role = names(said), content = said, stringsAsFactors = TRUE)
        for (messages in list({literal(chat)}, said, frame, "the")) show(model$chat(messages, 5))
        model$seed(5)
        for (turn in 1:2) show(model$generate("a", 5, temperature = 2))
        stopifnot(identical(model$generate_ids(5:7, 4)$ids, as.integer({literal(ids)})))
        stopifnot(model$encode_chat(said, FALSE) == {literal(session.encode_chat(chat, False))})

        model <- unserialize(serialize(model, NULL))
        sample <- function() model$generate("a", 5, temperature = 2)$ids
        set.seed(1); first <- sample(); second <- sample(); set.seed(1)
        stopifnot(identical(first, sample()), !identical(first, second))
        drawn <- model$generate("a", temperature = 2, stop_at_eos = FALSE)
        again <- model$generate("a", temperature = 2, stop_at_eos = FALSE, seed = drawn$seed)
        stopifnot(identical(drawn$ids, again$ids), length(drawn$ids) == 40)
        stopifnot(is.null(model$generate("a", 1)$seed))
        stopifnot(length(model$generate_ids(0, Inf, stop_at_eos = FALSE)$ids) == {CONTEXT - 1})
        """,
    )
    assert list(map(json.loads, printed.splitlines())) == expected


def test_a_stream_can_be_printed_cancelled_and_interrupted(run):
    printed = run(
        "talker",
        """
        pieces <- NULL
        whole <- model$generate("the", 12, stream = function(piece) pieces <<- c(pieces, piece))
        cat("[", toString(vapply(pieces, hex, "")), "]\\n")
        sink("printed"); model$generate("the", 12, stream = TRUE); sink()
        stopifnot(readBin("printed", "raw", 999) == charToRaw(paste0(as.character(whole), "\\n")))
        stopifnot(tail(capture.output(whole), 1) == "<12 tokens; max_tokens>")
        cut <- model$generate("the", 12, stream = function(piece) FALSE)
        stopifnot(cut$text == pieces[1], cut$finish_reason == "cancelled")
        signal <- function(piece) tools::pskill(Sys.getpid(), tools::SIGINT)
        stopifnot(tryCatch(model$generate("the", stream = signal), interrupt = function(it) TRUE))
        nested <- function(piece) model$generate("a", 1)
        stopifnot(grepl("newer generation", error_of(model$generate("the", stream = nested))))
        stopifnot(model$generate("the", 12)$text == whole$text)
        closing <- function(piece) close(model)
        stopifnot(error_of(model$generate("the", stream = closing)) == "the model is closed")
        """,
    )
    pieces = MAKERS["talker"]().session().generate("the", 12)
    assert json.loads(printed) == [one.replace("\0", "\ufffd").encode().hex() for one in pieces]


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_text_means_the_same_in_any_encoding(run, locale):
    text, session = "caf\xe9 €</s>", MAKERS["talker"]().session()
    printed = run(
        "talker",
        f"""
        text <- {literal(text)}
        marked <- function(bytes, encoding) `Encoding<-`(rawToChar(as.raw(bytes)), encoding)
        utf8 <- charToRaw(text)
        forms <- list(
          text, utf8, factor(text), marked(utf8, "unknown"), marked(utf8, "bytes"),
          marked({literal(list(text.encode("cp1252")))}, "latin1")
        )
        for (form in forms) emit(model$encode(form))
        emit(model$encode(marked(c(0x81, 0xe9), "latin1")))
        emit(model$encode(text, split_special_tokens = TRUE))
        back <- model$decode(model$encode(text))
        zero <- model$encode(as.raw(c(97, 0, 98)))
        stopifnot(
          identical(back, text), Encoding(back) == "UTF-8",
          model$decode(model$encode(text), skip_special_tokens = TRUE) == substr(text, 1, 6),
          model$decode(zero) == "a\\ufffdb", model$decode(zero, raw = TRUE) == c(97, 0, 98),
          identical(model$encode(""), integer()), identical(model$decode(integer()), ""),
          identical(model$decode(model$encode("NA")), "NA"),
          grepl("^text: not valid UTF-8", refusal_of(model$encode(marked(0xe9, "unknown"))))
        )
        """,
        LC_ALL=locale,
    )
    expected = [session.encode(text)] * 6
    expected += session.encode("\x81\xe9"), session.encode(text, split_special_tokens=True)
    assert_emitted(printed, list(map(torch.tensor, expected)))


def test_bad_input_to_a_language_model_is_refused_by_name(run):
    cases = {
        "model$generate(NA)": "text: expected text, got NA",
        "model$encode(NA_character_)": "text: expected text, got NA",
        "model$generate(c('a', 'b'))": "text: expected one string, got 2",
        "model$generate(1)": "text: expected text, got double",
        "model$generate('')": "the prompt is empty",
        "model$generate(as.raw(255))": "invalid UTF-8",
        "model$generate('a', stop = c('b', NA))": "stop[2]: expected text, got NA",
        "model$generate('a', stop = sum)": "stop: expected text",
        "model$generate('a', temperature = NA)": "temperature: NA",
        "model$generate('a', top_p = 2)": "top_p: expected a number from 0 to 1",
        "model$generate('a', -1)": "max_tokens: expected 0 to",
        "model$generate('a', temp = 1)": "no option is named 'temp'",
        "model$generate('a', 1, 1)": "options need names",
        "model$generate('a', stream = 1)": "stream: expected",
        "model$generate_ids(c(1, NA))": "ids: NA at [2]",
        "model$generate_ids(1e6)": "out of range",
        f"model$generate_ids(0:{CONTEXT})": f"the context holds {CONTEXT}",
        "model$chat(c(user = 'a', user = NA))": "messages[[2]]$content: expected text, got NA",
        "model$chat(data.frame(role = NA, content = 'a'))": "messages[[1]]$role: expected text",
        "model$chat(c(robot = 'a'))": "system, user, assistant, got 'robot'",
        "model$chat(list(list(role = 'user')))": "messages[[1]]: expected list(role",
        "model$chat(c('a', 'b'))": "messages: expected one string",
        "model$chat(list())": "a chat needs a message",
        "model$decode(-1)": "ids: expected 0 to",
        "model$encode('a', NA)": "add_special_tokens: expected TRUE or FALSE",
    }
    assert_refused(run, "talker", cases, after="invisible(model$generate('a', 1))")
