"""PyTorch's own Python files over our stand-ins, and the refusal of all that is missing."""

import importlib
import os
import random
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch

from tests.support.eager import assert_same, on_ours, raised_on_ours, seeded, site


def run(code):
    environment = {**os.environ, "PYTHONPATH": str(site())}
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", code], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_torch_leaves_the_large_modules_for_later():
    loaded = run("import sys, torch; print(*sys.modules)").split()
    assert not {"torch.nn", "torch.optim", "torch.distributions", "torch.serialization"} & {*loaded}


@pytest.mark.newest_torch
@pytest.mark.slow
def test_every_shipped_module_imports():
    files = (path.relative_to(site()) for path in sorted(site().glob("torch/**/*.py")))
    names = [".".join(file.with_suffix("").parts).removesuffix(".__init__") for file in files]
    assert len(names) > 150
    run(f"import importlib\nfor name in {names}: importlib.import_module(name)")


def test_a_star_import_brings_functions_and_no_modules():
    def imported():
        exec("from torch import *", names := {})
        return [name in names for name in ("tensor", "save", "no_grad", "random", "types")]

    assert_same(imported)


def test_pyro_imports():
    parts = "infer", "optim", "contrib.gp", "contrib.oed", "contrib.forecast"
    assert on_ours(lambda: all(importlib.import_module(f"pyro.{part}") for part in parts))


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("torch.vmap", lambda: torch.vmap(abs, randomness="same")),
        ("unmapped", lambda: torch.vmap(torch.Tensor.add_, (None, 0))(*torch.ones(2, 2))),
        ("unmapped", lambda: torch.vmap(torch.zeros(()).add_)(torch.ones(2))),
        ("torch.func.jacfwd", lambda: torch.func.jacfwd(abs)),
        ("SobolEngine", lambda: torch.quasirandom.SobolEngine(1112)),
        ("torch.jit.save", lambda: torch.jit.save(torch.nn.ReLU(), "never")),
        ("torch.onnx.export", lambda: torch.onnx.export()),
        ("torch.ops.aten.add", lambda: torch.ops.aten.add(1, 2)),
        ("torch.cuda.Stream", lambda: torch.cuda.Stream()),
        ("torch.nn.quantized", lambda: torch.nn.quantized.Linear(1, 1)),
        ("torch.jit.ScriptModule", lambda: type("Mine", (torch.jit.ScriptModule,), {})()),
        ("torch.Tensor.q_scale", lambda: torch.ones(1).q_scale()),
        ("torch.float8_e5m2", lambda: torch.ones(1).to(torch.float8_e5m2)),
        ("torch.float8_e5m2", lambda: torch.zeros(1, dtype=torch.float8_e5m2)),
        ("torch.amp.autocast", lambda: torch.autocast("cpu")),
        ("engine", lambda: setattr(torch.backends.quantized, "engine", "qnnpack")),
        ("torch.backends.quantized.engine", lambda: bool(torch.backends.quantized.engine)),
    ],
)
def test_what_is_missing_refuses_by_name(name, use):
    raised = raised_on_ours(use)
    assert raised.is_refusal and name in raised.message, raised.trace


def test_a_missing_module_is_also_an_import_error():
    raised = raised_on_ours(importlib.import_module, "torch.utils.tensorboard")
    assert raised.is_refusal and "ImportError" in raised.types
    assert "torch.utils.tensorboard" in raised.message


def test_what_pytorch_lacks_is_an_ordinary_error():
    def probe():
        owners = torch, torch.Tensor, torch.linalg, torch.nn, torch.cuda, torch.backends.mps
        with pytest.raises(ModuleNotFoundError) as raised:
            importlib.import_module("torch.utils.no_such")
        return [hasattr(owner, "no_such") for owner in owners], type(raised.value).__name__

    assert_same(probe)


def test_the_version_says_whose_build_it_is_and_orders_as_a_version():
    assert on_ours(lambda: str(torch.__version__)).startswith(
        f"{torch.__version__.partition('+')[0]}+torchferry."
    )
    others = "2.9", "2.100.0", (2, 2), "2.13.0a0", "10"
    assert_same(lambda: [(torch.__version__ > v, torch.__version__ <= v) for v in others])


@pytest.mark.newest_torch
def test_tensors_print_exactly():
    def printed(x):
        values = (
            x,
            x.double() * 1e6,
            x.long(),
            x > 0,
            x[:0],
            x.half(),
            x.bfloat16(),
            x * 1j,
            x[0, 0],
        )
        more = torch.arange(2000), torch.nn.Parameter(x), torch.nn.Parameter(x).exp()
        return [repr(value) for value in (*values, *more)]

    assert_same(printed, seeded(2, 9))


@pytest.mark.newest_torch
def test_a_transformer_agrees_with_pytorchs_fast_path():
    def encode(x):
        layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        model = torch.nn.TransformerEncoder(layer, 2).eval()
        with torch.no_grad():
            for seed, parameter in enumerate(model.parameters()):
                parameter.copy_(seeded(*parameter.shape, seed=seed) / 3)
            return model(x)

    assert_same(encode, seeded(2, 5, 8))


@pytest.mark.newest_torch
@pytest.mark.parametrize("foreach", [False, True])
def test_every_optimizer_takes_pytorchs_steps(foreach):
    def steps(name, x):
        parameters = [torch.nn.Parameter(x.clone()), torch.nn.Parameter(x.double())]
        optimizer = getattr(torch.optim, name)(parameters, foreach=foreach)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        for _ in range(2):
            optimizer.zero_grad()
            sum(each.pow(2).sum() for each in parameters).backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step(), schedule.step()
        return [each.detach().float() - x for each in parameters]

    names = "Adadelta Adafactor Adagrad Adam AdamW Adamax ASGD NAdam RAdam RMSprop Rprop SGD"
    for name in names.split():
        assert_same(steps, name, seeded(2, 3))


def test_modules_convert_wrap_and_call_functionally():
    def use(x):
        model = torch.nn.DataParallel(torch.nn.Linear(3, 1)).to("cpu", torch.float64)
        state = [{"weight": x[:1]}, {"bias": x[1, :1]}]
        return torch.func.functional_call(model.module, state, x), model(x) * 0

    assert_same(use, seeded(2, 3, dtype="float64"))


def test_upstreams_autograd_tools_work():
    def use(x):
        def function(x):
            return (x.sin() * x.sum()).sum()

        importlib.import_module("torch.autograd.gradcheck")
        autograd = torch.autograd
        checks = autograd.gradcheck(function, x), autograd.gradgradcheck(function, x)
        return checks, autograd.functional.hessian(function, x)

    assert_same(use, seeded(3, dtype="float64", requires_grad=True))


def batches(kind, **options):
    data = torch.utils.data

    class Shard(data.IterableDataset):
        def __iter__(self):
            return iter(range(self.start, self.start + 3 + self.start // 3))

    def set_start(number):
        data.get_worker_info().dataset.start = 10 * number

    if kind == "iterable":
        loader = data.DataLoader(Shard(), 2, worker_init_fn=set_start, **options)
    else:
        loader = data.DataLoader([{"x": torch.ones(2) * n, "y": n} for n in range(5)], 2, **options)
    with warnings.catch_warnings(action="ignore"):
        return [list(loader), list(loader)]


@pytest.mark.parametrize("kind", ["map", "iterable"])
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.filterwarnings("ignore")
def test_workers_give_pytorchs_batches_in_its_order(kind, persistent):
    assert_same(batches, kind, num_workers=2, persistent_workers=persistent)


def test_workers_have_their_own_random_states():
    def draws(loads):
        def seed(number):
            torch.manual_seed(number), random.seed(number), np.random.seed(number)

        def draw(_=None):
            return torch.rand(()).item(), random.random(), np.random.rand()

        seed(7)
        options = {"collate_fn": draw, "worker_init_fn": seed, "generator": torch.Generator()}
        loader = torch.utils.data.DataLoader(range(3), num_workers=2, **options)
        return list(loader) if loads else None, draw()

    (batches, after), (_, undisturbed) = on_ours(draws, True), on_ours(draws, False)
    assert after == undisturbed
    assert len({number for batch in batches for number in batch}) == 9


def test_pyro_draws_its_chains_in_turn_and_stores_its_parameters(tmp_path):
    def sample(path):
        import pyro
        from pyro.infer import HMC, MCMC

        pyro.clear_param_store()
        pyro.param("scale", torch.tensor(2.0), constraint=pyro.distributions.constraints.positive)
        pyro.get_param_store().save(path)
        pyro.clear_param_store()
        pyro.get_param_store().load(path)

        def model():
            pyro.sample("x", pyro.distributions.Normal(10.0, 1.0))

        kernel = HMC(model, step_size=0.5, num_steps=3, adapt_step_size=False, jit_compile=True)
        with pytest.warns(UserWarning, match="sequentially"):
            mcmc = MCMC(kernel, 100, 10, num_chains=2, disable_progbar=True)
        mcmc.run()
        return mcmc.get_samples(group_by_chain=True)["x"], pyro.param("scale").item()

    draws, scale = on_ours(sample, str(tmp_path / "store"))
    assert scale == pytest.approx(2)
    assert draws.shape == (2, 100) and not np.array_equal(*draws)
    assert np.abs(draws.mean(1) - 10).max() < 0.5 and np.abs(draws.std(1) - 1).max() < 0.4
