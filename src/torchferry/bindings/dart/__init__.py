"""The C ABI for Dart.

core/ and each extension's folder are written by hand, and generated/ comes from the schema. An
extension's _exports.jinja names what apps see of it.
"""

from pathlib import Path

from torchferry.bindings.binding import Binding
from torchferry.bindings.dart.syntax import FILTERS

BINDING = Binding(Path(__file__).parent, FILTERS, core=("core", "generated"))
