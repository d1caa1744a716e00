import gc
import signal
from importlib.util import find_spec

import pytest
import torch
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.two_runs"]
collect_ignore = [] if find_spec("torchvision") else ["zoos"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Tests run in parallel already, and spinning OpenMP threads would slow them all.
torch.set_num_threads(1)
# Tracing makes millions of objects, and collecting as often as usual takes a tenth of the run.
gc.set_threshold(50_000, 20, 20)
# A shell starts background jobs with Ctrl-C ignored, and tests that press it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)
