"""R packages, built and run by a real R."""

import math
import platform
import shutil

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchferry
from tests.support import needs
from tests.support.r import as_r, emitted, install, r, run_program
from tests.support.wheels import AWKWARD_TEXT, LABELS, Toolbox, assert_matches, perceptron

pytestmark = pytest.mark.slow

DESCRIPTION = AWKWARD_TEXT + "\n100% }} { \\link{x} \\var \\Sexpr{stop()}\n#ifdef windows\nend\\"
LONG_LABEL = "猫" * 11000
TYPES = ("float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")
HALVES = 2**16


class Kit(Toolbox):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 7, 3)

    def picture(self, image):
        return F.gelu(self.conv(image))

    def positive(self, x):
        return (x > 0).nonzero()

    def awkward(self, function, object, method, o):
        return function + 10 * object + 100 * method + 1000 * o

    def halves(self, half, brain):
        return half.clone(), brain.clone()

    def exact(self, a, b, c, whole):
        return a * b + c, whole + 1 > whole

    def push(self, step):
        self.total.add_(step)

    def noise(self):
        return torch.rand(3)

    def peek(self):
        return self.total * 1

    def count(self, limit):
        start = (torch.zeros((), dtype=torch.int64),)
        (steps,) = torch.while_loop(lambda at: at < limit, lambda at: (at + 1,), start)
        self.total.add_(steps)
        return steps


def _ones(count, *dtypes):
    return tuple(torch.ones(count, dtype=getattr(torch, dtype)) for dtype in dtypes)


@pytest.fixture(scope="module")
def kit_library():
    return torchferry.compile(
        Kit().eval(),
        (torch.randn(5, 4), torch.randn(3)),
        name="tool_kit",
        dynamic_shapes=({0: torch.export.Dim("n", min=1, max=100)}, None),
        methods={
            "picture": (torch.randn(2, 3, 6, 9),),
            "positive": (torch.randn(2, 3),),
            "lookup": (torch.tensor([[1, 2, 3], [4, 5, 6]]),),
            "accumulate": (torch.randn(3),),
            "push": (torch.randn(3),),
            "peek": (),
            "noise": (),
            "count": (torch.tensor(3),),
            "every_type": _ones(2, *TYPES),
            "extremes": (torch.tensor(2.0), torch.zeros(0, 3)),
            "awkward": _ones(2, *["float32"] * 4),
            "halves": _ones(HALVES, "float16", "bfloat16"),
            "exact": _ones(16, "float32", "float32", "float32", "int32"),
        },
        labels=(*LABELS, LONG_LABEL, "\0\ud800"),
        description=DESCRIPTION,
    )


@pytest.fixture(scope="module")
def plain_library():
    """No state, and weights in a file."""
    rows = ({0: torch.export.Dim("rows", min=1, max=1000)},)
    return torchferry.compile(
        perceptron(), (torch.randn(2, 4),), name="plain", dynamic_shapes=rows, weights="file"
    )


@pytest.fixture(scope="module")
def checked(kit_library, tmp_path_factory):
    """What R CMD check leaves: its logs, and a library with the package installed."""
    out = tmp_path_factory.mktemp("checked")
    folder, _ = kit_library.package("r", out=out)
    r("CMD", "check", "--no-manual", folder, library=out, cwd=out)
    return out / "tool.kit.Rcheck"


@pytest.fixture(scope="module")
def library(checked, plain_library, tmp_path_factory):
    """The second package comes from its tarball, in an ASCII locale, and is built by clang."""
    out = tmp_path_factory.mktemp("plain")
    (out / "Makevars").write_text(f"CC = {needs.tool('clang-19')}\n")
    tarball = plain_library.package("r", out=out, version="2.1-3")[1]
    install([tarball], out / "library", R_MAKEVARS_USER=str(out / "Makevars"), LC_ALL="C")
    return shutil.copytree(checked / "tool.kit", out / "library" / "tool.kit").parent


@pytest.fixture
def run(library):
    opening = "model <- tool.kit::load_model(threads = 2)\nplain <- plain::load_model(2)\n"
    opening += "with_names <- function(x) predict(plain::load_model(1, columns = names(x)), x)\n"
    return lambda program, **variables: run_program(opening + program, library, **variables)


def test_r_cmd_check_has_nothing_to_say(checked):
    log = (checked / "00check.log").read_text()
    assert log.endswith("Status: OK\n"), log
    assert "warning" not in (checked / "00install.out").read_text().lower()


def test_arrays_keep_their_meaning(run):
    image, x, offset, signs = map(torch.randn, [(2, 3, 6, 9), (7, 4), (3,), (2, 3)])
    ids = torch.tensor([[9, 0, 3], [2, 7, 7]])
    printed = run(f"""
        emit(predict(model, {as_r(image)}, method = "picture"))
        for (output in predict(model, offset = {as_r(offset)}, {as_r(x)})) emit(output)
        emit(model$lookup({as_r(ids)}))
        emit(model$positive({as_r(signs)}))
    """)
    kit = Kit()
    expected = kit.picture(image), *kit(x, offset).values(), kit.lookup(ids), kit.positive(signs)
    for found, eager in zip(emitted(printed), expected, strict=True):
        assert_matches(found, eager)


def test_two_attached_packages_keep_their_own_methods(library):
    x = torch.randn(3, 4)
    program = f"""
        library(tool.kit); first <- load_model()
        library(plain, warn.conflicts = FALSE); second <- load_model()
        emit(predict(first, {as_r(x)}, c(1, 2, 3))$scores)
        emit(predict(second, newdata = {as_r(x)}))
        stopifnot(
          capture.output(first)[1] == "<tool.kit model>",
          capture.output(second)[2] == "forward(input: float32[rows, 4])",
          length(labels(first)) == 7, identical(labels(second), character()),
          identical(.DollarNames(first, "^p"), c("picture", "positive", "push", "peek")),
          second$signature$methods$forward$sizes$rows$max == 1000,
          packageVersion("plain") == "2.1.3"
        )
    """
    first, second = emitted(run_program(program, library))
    assert_matches(first, Kit()(x, torch.tensor([1, 2, 3]))["scores"])
    assert_matches(second, perceptron()(x))


def test_the_kernels_are_those_that_torchferry_would_choose(run, kit_library):
    isa = kit_library.session().isa
    assert run("cat(model$isa, plain$isa)").split() == [isa, isa]


def test_floats_are_not_contracted_and_integers_wrap(run):
    a = torch.rand(16)
    printed = run(f"""
        a <- {as_r(a)}
        for (output in model$exact(a, a, {as_r(-a * a)}, rep(2147483647, 16))) emit(output)
    """)
    assert [found.tolist() for found in emitted(printed)] == [[0] * 16] * 2


def test_every_type_at_its_limits(run):
    run("""
        found <- model$every_type(
          c(NaN, -Inf), c(1e300, 0.1), c(-128L, 127L), c(TRUE, FALSE), c(-2147483648, 5),
          c(-2^53, 2^53 - 1), as.raw(c(0, 255)), c(1, 0)
        )
        stopifnot(identical(unname(found), list(
          c(NaN, -Inf), c(1e300, 1.1), c(-127L, -128L), c(2L, 1L), c(-2147483647L, 6L),
          c(1 - 2^53, 2^53), c(1L, 0L), c(FALSE, TRUE)
        )))
        wrapped <- model$every_type(1:2, 1:2, 1:2, 1:2, c(2147483647, 0), 1:2, 1:2, 0:1)[[5]]
        stopifnot(identical(wrapped, c(-2147483648, 1)))
        stopifnot(identical(unname(model$extremes(2, matrix(0, 0, 3))), list(6, matrix(0, 0, 3))))
        stopifnot(identical(model$positive(matrix(0, 2, 3)), matrix(0, 0, 2)))
        stopifnot(is.null(model$push(1:3)))
    """)


def test_int64_is_never_rounded(run):
    printed = run("""
        add_one <- function(m, x) m$every_type(1:2, 1:2, 1:2, 1:2, 1:2, x, 1:2, 0:1)[[6]]
        as_text <- tool.kit::load_model(int64 = "character")
        writeLines(add_one(as_text, c("9223372036854775806", "-9223372036854775808")))
        as_integer64 <- function(bytes) structure(readBin(as.raw(bytes), 0, 2), class = "integer64")
        writeLines(add_one(as_text, as_integer64(c(1, rep(0, 6), 64, rep(255, 8)))))
        writeLines(refusal_of(add_one(model, as_integer64(c(rep(0, 15), 128)))))
        writeLines(error_of(add_one(model, c(0, 2^53))))
    """).splitlines()
    assert printed[:4] == [str(2**63 - 1), str(1 - 2**63), str(2**62 + 2), "0"]
    assert printed[4].startswith("i64: the integer64 at [2] is NA")
    assert "beyond 2^53" in printed[5]


def test_16_bit_floats_round_as_in_torch(run, tmp_path):
    """Every value, every tie between two of them, and numbers a little off the ties."""
    given, expected = [], []
    for share in 0, 0.5, 0.5 + 2**-8, 0.5 - 2**-8:
        for dtype in torch.float16, torch.bfloat16:
            values = torch.arange(HALVES).to(torch.int16).view(dtype).double()
            between = values.lerp(values.roll(-1), share)
            given.append(
                between.where(between.isfinite(), values).nan_to_num(math.nan, math.inf, -math.inf)
            )
            expected.append(given[-1].to(dtype).double())
    torch.cat(given).numpy().tofile(path := tmp_path / "doubles")
    run(f"""
        x <- array(readBin("{path}", 0, 8 * {HALVES}), c({HALVES}, 2, 4))
        found <- lapply(1:4, function(at) model$halves(x[, 1, at], x[, 2, at]))
        writeBin(unlist(found, use.names = FALSE), "{path}")
    """)
    found = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.float64)
    torch.testing.assert_close(found, torch.cat(expected), rtol=0, atol=0, equal_nan=True)


REFUSALS = {
    "predict(plain, matrix(0, 4, 3))": "input: expected float32[rows, 4], got float32[4, 3]",
    "predict(plain, 1:4)": "got float32[4]",
    "predict(plain, array(0, rep(1, 20)))": "of rank 20",
    "predict(plain, matrix(0, 1001, 4))": "rows must be from 1 to 1000",
    "predict(plain, matrix('1', 1, 4))": "input: expected numbers, got character",
    "predict(plain, matrix(1i, 1, 4))": "got complex",
    "predict(plain, NULL)": "got NULL",
    "predict(plain, mean)": "got closure",
    "predict(plain, rbind(1:4, c(1, 2, NA, 4)))": "input: NA at [2, 3]",
    "predict(plain, matrix(NA, 1, 4))": "input: NA at [1, 1]",
    "predict(plain, matrix(1e39, 1, 4))": "1e+39 at [1, 1] does not fit float32",
    "predict(plain)": "forward(input): expected 1 input, got 0",
    "predict(plain, matrix(0, 1, 4), type = 'class')": "no input is named 'type'",
    "predict(plain, 1, method = 'other')": "one of the model's methods: forward",
    "predict(model, x = 1, x = 2)": "'x' is given twice",
    "predict(model, newdata = 1:3, x = matrix(0, 2, 4))": "'x' is given twice",
    "predict(model, newdata = matrix(0, 2, 4), newdata = 1:3)": "'x' is given twice",
    "with_names(iris[2:5])": "input, column 'Species': expected numbers, got a factor",
    "with_names(airquality[1:4])": "input, column 'Ozone': NA at [5]",
    "with_names(data.frame(1, 2, 3, day = Sys.Date()))": "'day': expected numbers, got Date",
    "with_names(data.frame(1, 2, 3, all = I(list(1))))": "column 'all': expected numbers",
    "with_names(iris[0, 1:4])": "got float32[0, 4]",
    "predict(plain, iris[1:4])": "input: there are no names to match this data frame's columns",
    "predict(plain::load_model(columns = names(iris)[1:4]), iris[2:4])": "named 'Sepal.Length'",
    "for (at in list(1:4, 4:1)) predict(plain, as.matrix(iris[1:2, at]))": "an earlier call had",
    "plain::load_model(columns = c('a', 'a'))": "columns: expected distinct names",
    "plain::load_model(columns = list(other = 'a'))": "columns: expected distinct names",
    "predict(plain, data.frame())": "got float32[0, 0]",
    "model$lookup(matrix(1.5, 2, 3))": "ids: 1.5 at [1, 1] does not fit int64",
    "model$lookup(matrix(1 + 2^-52, 2, 3))": "1.0000000000000002 at [1, 1]",
    "model$lookup(matrix(NaN, 2, 3))": "NaN at [1, 1] does not fit int64",
    "model$lookup(matrix(2^53 + 2, 2, 3))": "does not fit int64",
    "model$lookup(matrix('9223372036854775808', 2, 3))": "does not fit int64",
    "model$lookup(matrix('1x', 2, 3))": "does not fit int64",
    "model$lookup(matrix(NA_character_, 2, 3))": "ids: NA at [1, 1]",
    "model$lookup(matrix(10, 2, 3))": "expected an index from 0 to 9",
    "model$every_type(1, 1, 128, 1, 1, 1, 1, 1)": "i8: 128 at [1] does not fit int8",
    "model$every_type(1, 1, 1, 1, 1, 1, -1L, 1)": "u8: -1 at [1] does not fit uint8",
    "model$every_type(1, 1, 1, 1, 1, 1, 1, 2)": "flag: 2 at [1] does not fit bool",
    "model$halves(65520, 1)": "does not fit float16",
    "model$halves(1, 1e300)": "does not fit bfloat16",
    "model$look": "the model has no 'look'",
    "plain::load_model(threads = 1.5)": "threads: expected",
    "plain::load_model(threads = 1:2)": "threads: expected",
    "plain::load_model(weights = NA)": "weights: expected",
    "plain::load_model(int64 = 'bits')": "int64: expected",
}


def test_bad_input_is_refused_by_name(run):
    printed = run("\n".join(f"writeLines(refusal_of({call}))" for call in REFUSALS))
    for (call, expected), message in zip(REFUSALS.items(), printed.splitlines(), strict=True):
        assert expected in message, call


def test_columns_are_matched_by_name(run):
    printed = run("""
        frame <- data.frame(d = 7:8, note = "x", b = 3:4, a = c(0.5, 2), c = c(TRUE, FALSE))
        for (columns in list(letters[1:4], list(input = letters[1:4]))) {
          named <- plain::load_model(1, columns = columns)
          emit(predict(named, frame))
          emit(named$forward(as.matrix(frame[-2])))
          emit(predict(named, newdata = unname(as.matrix(frame[letters[1:4]]))))
        }
    """)
    expected = perceptron()(torch.tensor([[0.5, 3, 1, 7], [2, 4, 0, 8]]))
    assert len(emitted(printed)) == 6
    for found in emitted(printed):
        assert_matches(found, expected)


def test_data_frames_are_matrices_or_hold_an_input_in_each_column(run):
    printed = run("""
        emit(with_names(data.frame(a = c(0.5, 2), b = 3:4, c = c(TRUE, FALSE), d = 7:8)))
        emit(with_names(data.frame(a = c(0.5, 2), rest = I(cbind(3:4, 1:0, 7:8)))))
        columns <- data.frame(o = 4:5, method = 3:4, object = 2:3, `function` = 1:2,
                              check.names = FALSE)
        emit(predict(model, columns, method = "awkward"))
        emit(predict(model, newdata = columns, method = "awkward"))
        emit(predict(model, 2:3, 3:4, newdata = 1:2, 4:5, method = "awkward"))
        emit(model$awkward(o = 4:5, method = 3:4, 1:2, object = 2:3))
    """)
    results = emitted(printed)
    for found in results[:2]:
        assert_matches(found, perceptron()(torch.tensor([[0.5, 3, 1, 7], [2, 4, 0, 8]])))
    assert [found.tolist() for found in results[2:]] == [[4321, 5432]] * 4


def test_state_belongs_to_one_model_until_it_is_closed(run):
    run("""
        other <- tool.kit::load_model()
        model$push(1:3)
        stopifnot(model$accumulate(1:3) == c(3, 5, 7), other$accumulate(1:3) == 2:4)
        model$reset()
        stopifnot(model$accumulate(1:3) == 2:4)
        accumulate <- model$accumulate
        close(model); model$close()
        stopifnot(
          error_of(accumulate(1:3)) == "the model is closed",
          error_of(model$reset()) == "the model is closed",
          "Not usable: the model is closed." %in% capture.output(model),
          other$accumulate(1:3) == c(3, 5, 7)
        )
    """)


@pytest.mark.skipif(platform.system() != "Linux", reason="counts threads in /proc")
def test_only_a_model_that_draws_has_a_seed(run, kit_library):
    printed = run("""
        unseeded <- model$noise(); seed <- model$initial_seed()
        stopifnot(!identical(unseeded, { model$reset(); model$noise() }))
        stopifnot(identical(unseeded, { model$seed(seed); model$noise() }))
        model$seed(0); emit(model$noise()); model$seed("9223372036854775807"); emit(model$noise())
        stopifnot(identical(model$initial_seed(), "9223372036854775807"))
        after <- function(seed) { set.seed(seed); model$seed(); model$noise() }
        stopifnot(identical(after(1), after(1)), !identical(after(1), after(2)))
        stopifnot(startsWith(refusal_of(plain$seed), "the model has no 'seed'"))
    """)
    session = kit_library.session()
    session.seed(0)
    first = session.noise().tolist()
    session.seed(2**63 - 1)
    assert [one.tolist() for one in emitted(printed)] == [first, session.noise().tolist()]


def test_garbage_collection_ends_the_threads(run):
    run("""
        threads <- function() length(dir("/proc/self/task"))
        before <- threads()
        dropped <- plain::load_model(threads = 9)
        stopifnot(threads() == before + 8)
        rm(dropped); invisible(gc())
        while (threads() > before && proc.time()[["elapsed"]] < 60) Sys.sleep(0.01)
        stopifnot(threads() == before)
    """)


def test_foreign_weights_are_an_error(run):
    printed = run("""
        foreign <- system.file("extdata", "weights.bin", package = "tool.kit")
        for (path in c(foreign, "absent")) writeLines(error_of(plain::load_model(weights = path)))
    """).splitlines()
    assert "another model" in printed[0]
    assert "missing" in printed[1]


def test_a_saved_model_works_or_says_why_not(run, library, tmp_path):
    run(f'model$push(1:3); saveRDS(list(plain, model), "{tmp_path}/saved.rds")')
    x = torch.randn(3, 4)
    program = f"""
        saved <- readRDS("{tmp_path}/saved.rds")
        emit(predict(saved[[1]], {as_r(x)}))
        for (attempt in 1:2) stopifnot(grepl("call its reset", error_of(saved[[2]]$push(1:3))))
        saved[[2]]$reset()
        stopifnot(saved[[2]]$accumulate(1:3) == 2:4)
    """
    assert_matches(*emitted(run_program(program, library)), perceptron()(x))


def test_another_build_is_not_taken_for_this_one(run, library, tmp_path):
    """The second build has other weights; R installs all of it but the compiled library."""
    other = torchferry.compile(nn.Linear(4, 5), (torch.randn(2, 4),), name="plain")
    folder, _ = other.package("r", out=tmp_path)
    shutil.rmtree(folder / "src")
    newer = tmp_path / "library"
    newer.mkdir()
    r("CMD", "INSTALL", "--no-test-load", f"--library={newer}", folder, library=newer)
    shutil.copytree(library / "plain" / "libs", newer / "plain" / "libs")
    run(f'saveRDS(plain, "{tmp_path}/saved.rds")')
    program = f"""
        writeLines(error_of(predict(readRDS("{tmp_path}/saved.rds"), matrix(0, 2, 4))))
        writeLines(error_of(plain::load_model()))
    """
    saved, stale = run_program(program, newer).splitlines()
    assert "another build" in saved
    assert "restart R" in stale


def test_forked_processes_get_a_copy_of_the_state(run):
    run("""
        model$push(1:3)
        totals <- parallel::mclapply(1:2, function(n) model$accumulate(rep(n, 3)), mc.cores = 2)
        stopifnot(identical(totals, list(c(3, 4, 5), c(4, 5, 6))))
        stopifnot(model$accumulate(1:3) == c(3, 5, 7))
    """)


def test_an_interrupt_or_time_limit_ends_a_call_and_keeps_the_state(run):
    printed = run("""
        model$push(1:3)
        from_inside <- function(condition) {
          writeLines(c(error_of(close(model)), error_of(model$push(1:3))))
        }
        system(sprintf("(sleep 1; kill -INT %d)", Sys.getpid()), wait = FALSE)
        tryCatch(
          withCallingHandlers(model$count(2^53), interrupt = from_inside),
          interrupt = function(condition) writeLines("interrupted")
        )
        tryCatch(
          { setTimeLimit(elapsed = 0.2, transient = TRUE); model$count(2^53) },
          error = function(condition) writeLines(conditionMessage(condition))
        )
        stopifnot(model$count(10) == 10, model$peek() == 12:14)
    """)
    busy = "the model is in the middle of another call"
    assert printed.splitlines() == [busy, busy, "interrupted", "reached elapsed time limit"]


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_labels_and_the_description_stay_text(run, locale):
    printed = run(
        """for (text in c(labels(model), model$signature$description))
             cat(charToRaw(text), "\\n")""",
        LC_ALL=locale,
    )
    spelled = DESCRIPTION.replace("\0", "\\x00").replace("\ud800", "\\ud800")
    found = [bytes.fromhex(line).decode() for line in printed.splitlines()]
    assert found == [*LABELS, LONG_LABEL, "\\x00\\ud800", spelled]


def test_the_help_page_shows_the_description_and_methods(run):
    page = run("""tools::Rd2txt(tools::Rd_db("tool.kit")[["package.Rd"]])""")
    shown = DESCRIPTION.replace("\0", "\\x00").replace("\ud800", "\\ud800").replace("\r", "\\r")
    lines = [line.strip() for line in page.splitlines()]
    for line in [*shown.split("\n"), "lookup(ids: int64[2, 3])"]:
        assert line in lines
