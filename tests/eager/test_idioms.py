"""What ordinary programs do, apart from calling operators in the usual way."""

import copy
import importlib
import threading

import numpy as np
import pytest
import torch

from tests.support.eager import assert_same, on_ours, seeded

pytestmark = pytest.mark.newest_torch


def test_lazy_modules():
    def materialize(x):
        nn = torch.nn
        model, loaded = (
            nn.Sequential(nn.LazyConv1d(2, 2), nn.LazyBatchNorm1d(), copy.deepcopy(last)).double()
            for last in [nn.LazyLinear(3)] * 2
        )
        with pytest.raises(ValueError, match="uninitialized"):
            model[0].weight.numel()
        model(x).square().sum().backward()
        loaded.load_state_dict(model.state_dict())
        return repr(model), loaded.state_dict(), model[2].weight.grad

    assert_same(materialize, seeded(2, 3, 4, dtype="float64"))


def test_an_overrider_is_shown_pytorchs_functions():
    def shown(x):
        calls = []

        class Logged(torch.Tensor):
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                calls.append((func.__name__, func in (torch.Tensor.add, torch.Tensor.T.__get__)))
                if func == torch.Tensor.shape.__get__:
                    return "its own"
                return super().__torch_function__(func, types, args, kwargs)

        t = x.as_subclass(Logged)
        t += 1
        results = t + 1, 2 * t, 1 - t, t / 2, t @ t.T, t > 0, -t, t.data
        facts = t.shape, t.dtype, t.requires_grad, t.grad, t.size(0), t.dim(), len(t)
        return calls.copy(), facts, [each.as_subclass(torch.Tensor) for each in results]

    assert_same(shown, seeded(2, 3))


def test_arrays_as_operands():
    def mixed(x, array):
        return x == array, array == x, x == array.astype(float), array / x, x * array

    assert_same(mixed, torch.tensor([1, 2, 4]), np.array([1, 0, 4]))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_old_signatures():
    def old(x, y):
        return (
            x.clone().add_(2, y).sub_(3, y).addcmul_(0.5, y, y).addcdiv_(-2, x, y),
            x.clone().addmm_(1, -2, x, y).addmm(3, x, y),
            torch.add(x, 2, y),
            torch.addmm(2, x, 3, x, y),
            torch.addmm(2, x, x, y),
            torch.addcmul(x, 2, x, y),
        )

    assert_same(old, seeded(3, 3), seeded(3, 3, seed=1))


def test_threads_lose_no_gradient():
    def accumulate():
        weight = torch.zeros(200_000, requires_grad=True)

        def work():
            for _ in range(50):
                weight.sum().backward()

        threads = [threading.Thread(target=work) for _ in range(4)]
        for step in threading.Thread.start, threading.Thread.join:
            for thread in threads:
                step(thread)
        return weight.grad

    assert (on_ours(accumulate) == 200).all()


@pytest.mark.parametrize(("dimension", "scramble"), [(1, False), (1111, False), (40, True)])
def test_sobol_sequences(dimension, scramble):
    def draw():
        engine = torch.quasirandom.SobolEngine(dimension, scramble, seed=3)
        points = [engine.draw(9), engine.fast_forward(5000).draw(4, dtype=torch.float64)]
        points += [engine.reset().draw_base2(2), engine.reset().fast_forward(3).draw()]
        return [each.tolist() for each in points], engine.quasi.tolist()

    ours = on_ours(draw)
    assert ours == draw()


def test_skip_init_draws_no_numbers():
    assert_same(lambda: (torch.nn.utils.skip_init(torch.nn.Linear, 2, 3).bias.shape, torch.rand(2)))


def test_choosing_an_attention_kernel():
    def attend(x):
        attention = importlib.import_module("torch.nn.attention")
        with attention.sdpa_kernel([attention.SDPBackend.MATH]):
            return torch.nn.functional.scaled_dot_product_attention(x, x, x)

    assert_same(attend, seeded(1, 2, 4, 3))


def test_a_function_decorated_for_autocast():
    def double(x):
        class Double(torch.autograd.Function):
            cast = torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float64)
            forward = staticmethod(cast(lambda _, x: x * 2))
            backward = staticmethod(torch.amp.custom_bwd(lambda _, g: g * 2, device_type="cpu"))

        return Double.apply(x), torch.autograd.grad(Double.apply(x), x, x)

    assert_same(double, seeded(3, requires_grad=True))


def test_losses_print_as_pytorchs():
    def printed(x):
        F = torch.nn.functional
        labels, targets = torch.tensor([0, 2]), torch.ones(2, 3)
        losses = F.mse_loss, F.binary_cross_entropy, F.binary_cross_entropy_with_logits
        return [repr(f(x.sigmoid(), targets)) for f in losses], repr(F.cross_entropy(x, labels))

    assert_same(printed, seeded(2, 3, requires_grad=True))


def test_out_sets_the_dtype():
    def written(x):
        def out(dtype=torch.float64):
            return torch.empty(0, dtype=dtype)

        exact = torch.rand(2, out=out()), torch.linspace(0, 0.1, 2, out=out())
        return (
            [each.tolist() for each in exact],
            torch.zeros(2, out=out(torch.int64)),
            torch.full((2,), 1.5, out=out(torch.int64)),
            torch.randperm(3, out=out()),
            torch.sum(x, 0, out=out()),
            torch.cumsum(x, 0, out=out()),
        )

    assert_same(written, torch.tensor([1e8, 1, -1e8]))


@pytest.mark.slow
def test_a_compiled_module_wraps_its_original():
    def wrap(x):
        model = torch.nn.Linear(3, 2).eval()
        compiled = torch.compile(model, backend="eager")
        compiled.note = 1
        modes = compiled.training, compiled.train().training, model.training
        facts = model.note, compiled.in_features, compiled._orig_mod is model, modes
        return compiled(x), copy.deepcopy(compiled).double().state_dict(), facts

    assert_same(wrap, seeded(2, 3))
