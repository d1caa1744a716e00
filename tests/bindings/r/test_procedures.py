"""A new procedure, of a kind with no hand-written part, is a documented member in R."""

from tests.support.made_up import tallies_library
from tests.support.r import HELP_CHECKS, install, run_program

PROGRAM = """
    model <- tallies::load_model()
    stopifnot(
      identical(
        model$tally("n\\u00e9", c(2, 4, 6)),
        list(total = 6, unit = "bytes", echo = "n\\u00e9", scaled = c(1, 2, 3))
      ),
      identical(
        model$tally(values = 1:3, "", others = c("a", "b"), unit = "words", negate = TRUE,
                    scale = 2, times = 9),
        list(total = 27, unit = "words", echo = "", scaled = c(-2, -4, -6))
      )
    )
    writeLines(refusal_of(model$tally("a", 1:3, times = 10)))
    writeLines(refusal_of(model$tally("a", 1:3, unit = "lines")))
    writeLines(refusal_of(model$tally("a", 1:3, others = 1)))
    tools::Rd2txt(tools::Rd_db("tallies")[["procedures.Rd"]])
"""


def test_a_new_procedure_has_formals_named_results_and_help(tmp_path):
    (tmp_path / "Makevars").write_text("MODEL_FLAGS += -O0\n")
    arguments = ["--no-byte-compile", tallies_library().package("r", out=tmp_path)[1]]
    library = install(arguments, tmp_path / "r", R_MAKEVARS_USER=str(tmp_path / "Makevars"))
    lines = run_program(f"package <- 'tallies'\nlibrary(tallies){HELP_CHECKS}{PROGRAM}", library)
    assert lines.splitlines()[:3] == [
        "times: expected 1 to 9, got 10",
        "unit: expected one of words, bytes",
        "others[1]: expected text, got double",
    ]
    page = " ".join(lines.split())
    assert (
        "model$tally(word, values, times = 2, scale = 0.5, negate = FALSE, "
        'unit = c("bytes", "words"), others = character())'
    ) in page
    assert "Any text" in page
