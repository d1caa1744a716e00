"""Factorisations and what they give. Most are compiled once, for matrices of any size."""

import math

import pytest
import torch
from torch import linalg
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx

import torchferry
from tests.support.oracle import assert_runs_like, compile_and_compare

pytestmark = pytest.mark.slow


def doubles(*shape):
    return torch.randn(shape, dtype=torch.float64)


def assert_close_in_double(lib, model, *args):
    torch.testing.assert_close(lib(*args), model(*args), rtol=1e-9, atol=1e-10, equal_nan=True)


def definite(a):
    return a @ a.mT + torch.eye(a.shape[-1], dtype=a.dtype)


def solved(a, b):
    """`a` is square and `b` has one matrix, which serves the whole batch."""
    lower, lu, ldl = linalg.cholesky(definite(a)), linalg.lu_factor(a), linalg.ldl_factor(a)
    uneven = definite(a) + a.tril(-1)
    return {
        "cholesky": [lower, linalg.cholesky_ex(uneven, upper=True)],
        "cholesky_solve": [torch.cholesky_solve(b, lower), torch.cholesky_solve(b, uneven, True)],
        "cholesky_inverse": torch.cholesky_inverse(uneven, upper=True),
        "triangular": [
            linalg.solve_triangular(uneven, b, upper=False),
            linalg.solve_triangular(a, b.mT, upper=False, left=False, unitriangular=True),
        ],
        "lu": [lu, linalg.lu_solve(*lu, b, adjoint=True), linalg.lu_solve(*lu, b.mT, left=False)],
        "solve": [linalg.solve(a, b[None]), linalg.solve(a, b[:, 0]), linalg.inv(a)],
        "determinant": [linalg.det(a), linalg.slogdet(a.mT), torch.logdet(a)],
        "ldl": [ldl, linalg.ldl_solve(*ldl, b.expand(a.shape[0], -1, -1))],
        "eigenvalues": [linalg.eigvalsh(a), linalg.eigvalsh(a, "U")],
        "functions": [linalg.matrix_exp(a), linalg.pinv(a, hermitian=True)],
    }


def test_square_matrices_of_any_size():
    size = Dim("size", min=1, max=40)
    shapes = ({0: Dim("batch", max=8), 1: size, 2: size}, {0: size})
    lib = torchferry.compile(solved, (doubles(2, 5, 5), doubles(5, 3)), dynamic_shapes=shapes)
    for batch, n in [(1, 1), (3, 2), (0, 4), (8, 7), (2, 37)]:
        assert_close_in_double(lib, solved, doubles(batch, n, n), doubles(n, 3))
    assert_runs_like(lib, solved, doubles(8, 30, 30), doubles(30, 3))


def factored(a):
    packed, weights = torch.geqrf(a)
    return {
        "qr": [linalg.qr(a, mode) for mode in ("reduced", "complete", "r")],
        "reflections": [packed, weights, torch.ormqr(packed, weights, a.mT, False, True)],
        "lu": [linalg.lu(a), linalg.lu_factor_ex(a)],
        "singular": [linalg.svdvals(a), linalg.svd(a).S, linalg.matrix_rank(a)],
        "pinv": [linalg.pinv(a), linalg.pinv(a, rtol=0.5), linalg.pinv(a, atol=1.5)],
    }


def test_tall_wide_and_deficient_matrices():
    def model(tall, wide):
        return factored(tall), factored(wide), linalg.householder_product(*torch.geqrf(tall))

    lib = torchferry.compile(model, (doubles(2, 7, 4), doubles(3, 6)))
    tall, wide = doubles(2, 7, 4), doubles(3, 6)
    assert_close_in_double(lib, model, tall, wide)
    tall[0], tall[1, :, 1], wide[:, 0] = 0, 0, 0
    assert_close_in_double(lib, model, tall, wide)


def test_spectra_at_extreme_scales_and_with_repeats():
    def model(a, scale):
        scaled = a * scale
        spectra = linalg.svdvals(scaled), linalg.eigvalsh(scaled), linalg.qr(scaled).R[0]
        return [x / scale for x in spectra], linalg.pinv(scaled) * scale, linalg.matrix_rank(scaled)

    one = torch.tensor(1.0, dtype=torch.float64)
    lib = torchferry.compile(model, (doubles(6, 6), one))
    thin = doubles(6, 2)
    for a in (doubles(6, 6), thin @ thin.T, one.expand(6, 6), torch.eye(6).double()):
        for scale in (1, 1e200, 1e-200):
            assert_close_in_double(lib, model, a, one * scale)
    diagonal = torch.tensor([-3, 0, 0, 1e-30, 0.1, 7], dtype=torch.float64)
    assert torch.equal(lib(diagonal.diag(), one)[0][1], diagonal)


@pytest.mark.filterwarnings("ignore:torch.triangular_solve is deprecated")
def test_single_precision_and_broadcasting():
    def model(a, b, v):
        a = a + 4 * torch.eye(4)
        return {
            "solve": [
                linalg.solve(a, b),
                linalg.solve(a, v, left=True),
                linalg.matrix_power(a, -2),
            ],
            "triangular": torch.triangular_solve(b, a, transpose=True),
            "norms": [linalg.cond(a), linalg.cond(a, 1), linalg.matrix_norm(b, "nuc")],
            "empty": [linalg.det(a[..., :0, :0]), linalg.inv(a[:0]), linalg.qr(b[..., :0])],
            "products": [
                torch.addmv(v, a[0, 0], v, beta=0.5, alpha=2),
                torch.addmv(v * math.nan, a[0, 0], v, beta=0),
                torch.addbmm(v[:2], a[:, 0], b[:2], alpha=-1),
                torch.nn.functional.bilinear(a[0, 0], b[0], b, v[:3]),
            ],
        }

    compile_and_compare(
        model, lambda: (torch.rand(2, 1, 4, 4), torch.randn(3, 4, 2), torch.randn(4))
    )


def test_traced_gradients_read_the_factors_as_eager_lays_them_out():
    def gradients(a, b):
        a, b = (x.detach().requires_grad_() for x in (a, b))
        normal = torch.distributions.MultivariateNormal(b, definite(a), validate_args=False)
        losses = [normal.log_prob(b.flip(0)), linalg.matrix_exp(a)[0, 1], linalg.inv(a)[0, 1]]
        for x in (a, a.mT):
            losses += [linalg.det(x), linalg.slogdet(x).logabsdet, linalg.solve(x, b)[0]]
        return [torch.autograd.grad(loss, a)[0] for loss in losses]

    graph = make_fx(gradients)(doubles(4, 4), doubles(4))
    lib = torchferry.compile(graph, (doubles(4, 4), doubles(4)))
    assert_close_in_double(lib, gradients, doubles(4, 4), doubles(4))


def test_a_matrix_that_eager_rejects_fails_the_call():
    def model(definite, regular, factor, pivots, finite):
        return (
            linalg.cholesky(definite),
            linalg.inv(regular),
            torch.cholesky_inverse(factor),
            linalg.lu_solve(regular, pivots[0], regular),
            linalg.ldl_solve(regular, pivots[1], regular),
            linalg.svdvals(finite),
        )

    eye, pivots = torch.eye(2), torch.tensor([[1, 2], [1, 2]], dtype=torch.int32)
    good = {"definite": eye.repeat(2, 1, 1), "regular": eye, "factor": eye}
    good |= {"pivots": pivots, "finite": eye}
    lib = torchferry.compile(model, tuple(good.values()))
    for name, bad, message in [
        ("definite", torch.stack([eye, -eye]), "matrix 1 of the batch is not positive definite"),
        ("definite", good["definite"] * math.nan, "matrix 0 .* minor of order 1"),
        ("regular", torch.ones(2, 2), "linalg.inv: the matrix is singular: its pivot 2 is zero"),
        ("factor", eye.flip(0), "singular"),
        ("pivots", pivots * torch.tensor([[9], [1]]).int(), "pivot from 1 to 2, got 9"),
        ("pivots", pivots * torch.tensor([[1], [9]]).int(), "pivot 1 is not one"),
        ("finite", eye * math.nan, "without NaN"),
    ]:
        with pytest.raises(RuntimeError):
            model(**good | {name: bad})
        with pytest.raises(torchferry.InputError, match=f"{message}.*test_linear_algebra.py"):
            lib(**good | {name: bad})
    assert_runs_like(lib, model, *good.values())


def test_singular_matrices_in_single_precision_are_found_despite_rounding():
    def model(a):
        return linalg.det(a), linalg.inv_ex(a).info, linalg.cholesky_ex(a @ a.mT).info

    lib = torchferry.compile(model, (torch.eye(3).repeat(50, 1, 1),))
    thin = torch.randint(-9, 10, (2, 50, 3, 2)).float()
    singular = thin[0] @ thin[1].mT
    singular[0] = torch.arange(1.0, 10).view(3, 3)
    determinants, *infos = lib(singular)
    assert not determinants.any()
    assert all(info.all() for info in infos)
    scales = torch.tensor([1e-15, 1, 1e15])[:, None]
    assert_runs_like(lib, model, (torch.rand(50, 3, 3) + 3 * torch.eye(3)) * scales)


def test_eigenvalues_of_nan_fail_the_call():
    lib = torchferry.compile(lambda a: linalg.eigvalsh(a), (torch.eye(3),))
    assert lib(torch.full((3, 3), math.nan).triu(1)).tolist() == [0, 0, 0]
    with pytest.raises(torchferry.InputError, match="without NaN"):
        lib(torch.full((3, 3), math.nan))


def test_a_factorisation_of_nan_or_infinity_is_as_in_eager_or_fails_the_call():
    def model(any_kind, tall, symmetric, definite):
        return (
            (linalg.det(any_kind), linalg.inv_ex(any_kind).info),
            (*linalg.qr(tall), *linalg.ldl_factor_ex(symmetric), linalg.cholesky_ex(definite).info),
        )

    def spoilt(which, place, number):
        matrices = [torch.eye(3) * 3 + torch.rand(3, 3) for _ in range(4)]
        matrices[which][place] = number
        return matrices

    lib = torchferry.compile(model, tuple(spoilt(0, (0, 0), 4)))
    for number in (math.nan, math.inf, -math.inf):
        for which, place in [(0, (1, 1)), (2, (0, 2)), (3, (2, 1))]:
            assert_runs_like(lib, model, *spoilt(which, place, number))
        for which in (1, 2):
            with pytest.raises(torchferry.InputError, match="without NaN or infinity"):
                lib(*spoilt(which, (2, 1), number))


def test_vectors_with_an_arbitrary_sign_are_refused():
    with pytest.raises(torchferry.UnsupportedError, match=r"(?s)svd: singular vec.*eigh: eigenvec"):
        torchferry.compile(lambda a: (linalg.svd(a).Vh, linalg.eigh(a)), (torch.eye(3),))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("is_decomposed", [False, True])
def test_a_saved_program_keeps_its_checks(is_decomposed, tmp_path):
    class Inverse(torch.nn.Module):
        def forward(self, x):
            return torch.linalg.inv(x)

    program = torch.export.export(Inverse(), (torch.eye(3),))
    torch.export.save(
        program.run_decompositions() if is_decomposed else program, tmp_path / "inverse.pt2"
    )
    lib = torchferry.compile(tmp_path / "inverse.pt2")
    assert_runs_like(lib, Inverse(), torch.eye(3) * 2 + 1)
    with pytest.raises(torchferry.InputError, match="singular"):
        lib(torch.ones(3, 3))
