"""What an app might do with either torch. Both draw the same numbers, so results are comparable."""

import importlib
import io
import json
import sys
from importlib import machinery

request = json.load(sys.stdin)
sys.path[:0] = request["path"]
sys.executable = request.get("executable", sys.executable)
if "bytecode_suffix" in request:  # so that a listing of the package's folder shows no module
    loader = machinery.SourcelessFileLoader, [request["bytecode_suffix"]]

    def app_importer(folder):
        if not folder.startswith(sys.path[0]):
            raise ImportError
        return machinery.FileFinder(folder, loader)

    sys.path_hooks.insert(0, app_importer)

import torch  # noqa: E402
from torch import nn  # noqa: E402


def derivatives():
    x = torch.linspace(0.5, 2, 6, requires_grad=True)
    y = x.clone().view(2, 3)
    y[0].mul_(y[1].lgamma().detach())
    factor = torch.linalg.cholesky(y.T @ y + torch.eye(3))
    (first,) = torch.autograd.grad(factor.logsumexp(0).sum(), x, create_graph=True)
    return [first, *torch.autograd.grad(first.square().sum(), x)]


def training():
    model = nn.Sequential(
        *(nn.Conv2d(1, 4, 3, bias=False), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(36, 3)),
    )
    data = torch.utils.data.TensorDataset(torch.randn(12, 1, 8, 8), torch.randint(3, (12,)))
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.01), []
    for images, labels in torch.utils.data.DataLoader(data, batch_size=4, shuffle=True):
        optimizer.zero_grad()
        losses.append(nn.functional.cross_entropy(model(images), labels))
        losses[-1].backward()
        optimizer.step()
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    model.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    return [torch.stack(losses), *model.eval()(data.tensors[0]).softmax(-1).topk(2)]


def regression(x, y):
    import pyro
    import pyro.distributions as dist

    slope = pyro.sample("slope", dist.Normal(x.new_zeros(()), 3))
    noise = pyro.sample("noise", dist.Gamma(x.new_full((), 2), 2))
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal(slope * x, noise), obs=y)


def svi():
    from pyro import infer, optim

    x = torch.linspace(-1, 1, 20)
    y, guide = 2 * x + torch.randn(20), infer.autoguide.AutoNormal(regression)
    fit = infer.SVI(regression, guide, optim.Adam({"lr": 0.1}), infer.Trace_ELBO())
    return [torch.tensor([fit.step(x, y) for _ in range(10)]), *guide.median().values()]


def nuts():
    from pyro import infer

    x = torch.linspace(-1, 1, 20, dtype=torch.float64)
    kernel = infer.NUTS(regression, max_tree_depth=3)
    chain = infer.MCMC(kernel, num_samples=5, warmup_steps=5, disable_progbar=True)
    chain.run(x, 2 * x + torch.randn_like(x))
    return list(chain.get_samples().values())


report = {"version": str(torch.__version__), "printed": str(torch.arange(3) / 2), "results": {}}
for program in (derivatives, training, svi, nuts):
    torch.manual_seed(0)
    report["results"][program.__name__] = [tensor.tolist() for tensor in program()]
for module in request.get("modules", ()):
    importlib.import_module(module)
report["has_gil"] = getattr(sys, "_is_gil_enabled", lambda: True)()
json.dump(report, sys.stdout)
