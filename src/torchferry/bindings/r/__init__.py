"""The C ABI for R.

core/ and each extension's folder are written by hand, and generated/ comes from the schema. An
extension's R defines `KEY_members` for the model's `$`, and its help page has the alias
KEY-members. Its _part.jinja may set what the shared files need to know:

    summary         a line for printing the model
    namespace       lines of NAMESPACE
    routines        its C functions, with their counts of arguments, and their `header`
    state_is_cache  a model that was saved loses nothing that its members need
    seeding         how its members use the model's generator, if not as methods do
    resuming        how else a model that was saved gets its state back
"""

from pathlib import Path

from torchferry.bindings.binding import Binding
from torchferry.bindings.r.syntax import FILTERS

BINDING = Binding(Path(__file__).parent, FILTERS, core=("core", "generated"))
