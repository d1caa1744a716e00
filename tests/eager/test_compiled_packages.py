"""A compiled package that is given our tensors returns them."""

import numpy as np
import pytest
import torch

import torchferry
from tests.support.eager import on_ours, raised_on_ours, seeded
from tests.support.pyro import linear
from tests.support.training import compile_tiny, tiny_batch
from tests.support.wheel_fixtures import toolbox_library, toolbox_wheel  # noqa: F401
from tests.support.wheels import Toolbox, unpack

pytestmark = pytest.mark.slow


def load(site, name):
    import importlib
    import sys

    sys.path.insert(0, site)
    try:
        return importlib.import_module(name).load(threads=1)
    finally:
        sys.path.remove(site)


def site_of(library, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    return str(unpack(library.package("wheel", out=folder)[0], folder / "site"))


@pytest.fixture(scope="module")
def site(toolbox_wheel, tmp_path_factory):  # noqa: F811
    return str(unpack(toolbox_wheel, tmp_path_factory.mktemp("site")))


def test_tensor_methods_follow_a_compiled_one(site):
    def program(site, rows, offset):
        outputs = load(site, "toolbox")(rows.T.contiguous().T[::2], offset=offset.tolist())
        assert type(outputs.scores) is type(outputs.index) is torch.Tensor
        return outputs.scores.softmax(-1).mul_(2), outputs["index"]

    rows, offset = seeded(6, 4), seeded(3)
    found, _ = on_ours(program, site, rows, offset)
    expected = 2 * Toolbox()(rows[::2], offset)["scores"].softmax(-1).detach()
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_every_dtype_and_shape(site):
    def program(site):
        model = load(site, "toolbox")
        names = "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool"
        typed = model.every_type(*(torch.ones(2, dtype=getattr(torch, name)) for name in names))
        results = [*typed, *model.extremes(torch.tensor(2.0), torch.zeros(0, 3))]
        assert all(isinstance(result, torch.Tensor) for result in results)
        assert [result.dtype for result in typed] == [getattr(torch, name) for name in names]
        return results

    model, found = Toolbox(), on_ours(program, site)
    expected = model.every_type(*(torch.from_numpy(np.ones_like(each)) for each in found[:8]))
    expected = [*expected, *model.extremes(torch.tensor(2.0), torch.zeros(0, 3))]
    assert [each.tolist() for each in found] == [each.tolist() for each in expected]


@pytest.mark.filterwarnings("ignore:the model does arithmetic in half")
def test_half_precision(tmp_path_factory):
    examples = torch.ones(3, dtype=torch.float16), torch.ones(3, dtype=torch.bfloat16)
    library = torchferry.compile(lambda x, y: (x * 2, y * 2), examples, name="doubled_halves")

    def program(site, x):
        given = x.half(), x.bfloat16()
        for result, each in zip(load(site, "doubled_halves")(*given), given, strict=True):
            assert result.dtype == each.dtype and result.equal(each * 2)

    on_ours(program, site_of(library, tmp_path_factory), seeded(3))


def test_nothing_is_copied(site):
    def program(site):
        import gc

        load(site, "toolbox")
        from toolbox import Tensor
        from toolbox._runtime.tensor import view_of
        from toolbox._runtime.torch_tensors import as_torch

        given = torch.ones(4, 6)[1:, ::2]
        assert view_of(given, "float32", ())[:4] == (given.data_ptr(), "float32", (3, 3), (24, 8))
        own = Tensor([1, 2, 3], [3], "float32")
        shared = as_torch(own)
        own.data[0] = 5
        del own
        gc.collect()
        return shared

    assert on_ours(program, site).tolist() == [5, 2, 3]


def test_other_inputs_give_the_packages_own_tensor(site):
    def program(site):
        return type(load(site, "toolbox").lookup([[1, 2, 3], [4, 5, 6]])).__module__

    assert on_ours(program, site) == "toolbox._runtime.tensor"


def test_a_gradient_is_not_lost_in_silence(site):
    def program(site, rows, offset):
        scores, index = load(site, "toolbox")(rows, offset)
        assert scores.requires_grad and not index.requires_grad
        (scores.relu_().sum() + rows.sum()).backward()

    raised = raised_on_ours(program, site, seeded(2, 4, requires_grad=True), seeded(3))
    assert "the compiled method 'forward' has no derivative" in raised.trace


def test_a_head_is_trained_on_compiled_features(site):
    def program(site, rows, offset, weight):
        model = load(site, "toolbox")
        with torch.no_grad():
            assert not model(rows, offset).scores.requires_grad
        (model(rows.detach(), offset).scores @ weight).sum().backward()
        return weight.grad

    rows, weight = seeded(2, 4, requires_grad=True), seeded(3, requires_grad=True)
    expected = Toolbox()(rows, seeded(3))["scores"].sum(0).detach()
    np.testing.assert_allclose(on_ours(program, site, rows, seeded(3), weight), expected, rtol=1e-5)


def test_training(tmp_path_factory):
    def program(site, inputs, targets):
        model = load(site, "tiny_trainer")
        model.seed(1)
        losses = torch.stack([model.step(inputs, targets) for _ in range(3)])
        return losses, model(inputs).softmax(-1)

    library, batch = compile_tiny(), tiny_batch(0)
    losses, _ = on_ours(program, site_of(library, tmp_path_factory), *batch)
    session = library.session()
    session.seed(1)
    np.testing.assert_allclose(losses, [float(session.step(*batch)) for _ in range(3)], rtol=1e-5)


def test_pyro(tmp_path_factory):
    def program(site, *data):
        import pickle
        import warnings

        model = load(site, "eager_linear")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            fit = model.nuts(*data, warmup=30, draws=20, chains=2, seed=0)
            fit = model.nuts(*data, start=pickle.loads(pickle.dumps(fit)), draws=20, seed=0)
            guide = model.svi(*data, steps=20, draws=10, seed=0)
        lists = [tensor.tolist() for tensor in data]
        results = [
            *(*fit.samples.values(), *fit.stats.values(), fit.summary()["weights"]["r_hat"]),
            *(guide.losses, *guide.params.values(), *guide.samples.values()),
            model.predict(fit, *lists, seed=0)["y"],
            model.predict(None, *data, draws=3, seed=0)["y"],
            *model.log_density(torch.zeros(5), *lists),
        ]
        assert all(isinstance(result, torch.Tensor) for result in results)
        assert not isinstance(model.predict(None, *lists, draws=3)["y"], torch.Tensor)
        assert "weights" in repr(fit.summary())

    data = tuple(linear.data())
    library = torchferry.compile_pyro(linear.model, data, name="eager_linear")
    on_ours(program, site_of(library, tmp_path_factory), *data)
