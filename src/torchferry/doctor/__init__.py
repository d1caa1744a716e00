"""Says why a native package will not load, from a look at its files. Nothing is loaded or run."""

from torchferry.doctor.audit import audit
from torchferry.doctor.findings import Finding, Report
from torchferry.doctor.inventory import Options
from torchferry.doctor.policy import check_folder, check_library, check_wheel
from torchferry.doctor.repair import repair

__all__ = [
    "Finding",
    "Options",
    "Report",
    "audit",
    "check_folder",
    "check_library",
    "check_wheel",
    "repair",
]
