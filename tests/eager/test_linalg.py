"""What op_db's small, regular matrices leave out of linear algebra, einsum and distances."""

import math
import random

import numpy as np
import pytest
import torch

from tests.support.eager import assert_same, assert_same_error, on_ours, raised_on_ours, seeded


def drawn(*shape, seed=0, is_complex=False):
    values = seeded(*shape, seed=seed, dtype="float64")
    return values + 1j * seeded(*shape, seed=seed + 100, dtype="float64") if is_complex else values


def with_gradients(function, *inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    result = function(*inputs)
    weights = torch.arange(result.numel(), dtype=torch.float64).cos().reshape(result.shape)
    grads = torch.autograd.grad(result, inputs, weights.to(result.dtype))
    return [each.contiguous() for each in (result, *grads)]


SYSTEMS = {
    "cholesky": lambda A, B: torch.linalg.cholesky(A @ A.mH) @ B,
    "upper cholesky": lambda A, B: torch.linalg.cholesky(A @ A.mH, upper=True) @ B,
    "lower": lambda A, B: torch.linalg.solve_triangular(A, B, upper=False),
    "upper": lambda A, B: torch.linalg.solve_triangular(A, B.mT, upper=True, left=False),
    "unit": lambda A, B: torch.linalg.solve_triangular(A, B, upper=True, unitriangular=True),
    "cholesky_solve": lambda A, B: torch.cholesky_solve(B, A.tril()),
    "solve": lambda A, B: torch.linalg.solve(A.flip(-2), B),
    "lu_solve": lambda A, B: torch.linalg.lu_solve(*torch.linalg.lu_factor(A.flip(-2)), B),
    "inv": lambda A, B: torch.linalg.inv(A.flip(-2)) @ B,
    "det": lambda A, B: torch.linalg.det(A.flip(-2)) * B.sum(),
}


@pytest.mark.parametrize("name", SYSTEMS)
@pytest.mark.parametrize(
    ("size", "is_complex", "own", "other"),
    [(131, False, (), ()), (67, False, (2, 1), (3,)), (4, False, (), (2, 3)), (7, True, (2,), ())],
)
def test_systems_in_blocks_and_broadcast(name, size, is_complex, own, other):
    A = torch.eye(size) + drawn(*own, size, size, is_complex=is_complex) / (3 * size**0.5)
    assert_same(with_gradients, SYSTEMS[name], A, drawn(*other, size, 5, is_complex=is_complex))


@pytest.mark.parametrize("shape", [(2, 110, 70), (70, 110), (131, 131)])
def test_lu_in_blocks_has_lapacks_pivots(shape):
    assert_same(lambda A: torch.linalg.lu_factor(A), drawn(*shape))


def test_infos_count_across_blocks():
    A = torch.eye(120).repeat(3, 1, 1)
    A[1, 100, 100] = A[2, 7, 7] = A[2, 90, 90] = 0
    infos = assert_same(lambda A: (torch.linalg.cholesky_ex(A)[1], torch.linalg.inv_ex(A)[1]), A)
    assert [each.tolist() for each in infos] == [[0, 101, 8]] * 2


@pytest.mark.parametrize(
    "function",
    [
        lambda A: torch.linalg.cholesky(A),
        lambda A: torch.linalg.cholesky(A * math.nan),
        lambda A: torch.linalg.inv(A),
        lambda A: torch.linalg.solve(A, A),
        lambda A: torch.cholesky_inverse(A.tril() - torch.eye(3)),
        lambda A: torch.linalg.svd(A * math.nan),
    ],
)
@pytest.mark.parametrize("A", [torch.ones(3, 3), torch.stack([2 * torch.eye(3), torch.ones(3, 3)])])
def test_failures_have_pytorchs_wording(function, A):
    def message(A):
        try:
            function(A)
        except torch.linalg.LinAlgError as error:
            return isinstance(error, RuntimeError), type(error) is torch._C._LinAlgError, str(error)

    assert assert_same(message, A)[:2] == (True, True)


def test_rounding_does_not_hide_a_singular_matrix():
    for value in (2.0, 3.0, 7.0, 0.1):
        raised = raised_on_ours(lambda A: torch.linalg.cholesky(A), torch.full((2, 2), value))
        assert "not positive-definite" in raised.message


def test_nan_stays_in_its_own_matrix():
    def results(A):
        linalg = torch.linalg
        return linalg.inv(A), linalg.slogdet(A), A.logdet(), linalg.eigvalsh(A), A.norm(dim=(1, 2))

    assert_same(results, torch.tensor([[[1, math.nan], [math.nan, 1]], [[2, 1], [1, 2]]]))


def test_infinity_does_not_reach_lapack():
    A = torch.eye(3).repeat(2, 1, 1)
    A[0, 0, 0] = math.inf
    values = on_ours(lambda A: torch.linalg.svd(A).S, A)
    assert np.isnan(values[0]).all() and (values[1] == 1).all()


def test_eigh_reads_one_triangle():
    A = drawn(4, 4)
    A[0, 3] = math.nan
    assert_same(lambda A: (torch.linalg.eigvalsh(A), torch.linalg.eigvalsh(A.T, "U")), A)


def test_gradient_of_a_singular_determinant_is_the_cofactors():
    def gradient(A):
        return torch.autograd.grad(A.requires_grad_().det().sum(), A)[0]

    A = torch.tensor([[[1.0, 2], [2, 4]], [[1, 0], [0, 1]], [[0, 0], [0, 0]], [[0, 3], [0, 0]]])
    cofactors = (A.flip(1, 2) * torch.tensor([[1, -1], [-1, 1]])).numpy()
    np.testing.assert_allclose(on_ours(gradient, A), cofactors, atol=1e-6)
    np.testing.assert_allclose(on_ours(gradient, A[0].clone()), cofactors[0], atol=1e-6)


def test_matrix_exp_scales_each_matrix_by_itself():
    A = drawn(3, 4, 4)
    A = (A - A.mT) * torch.tensor([0, 1e-3, 300.0]).view(3, 1, 1)
    assert_same(with_gradients, lambda A: torch.linalg.matrix_exp(A), A)


@pytest.mark.parametrize("driver", ["gelsd", "gelss"])
def test_lstsq_of_low_rank_has_the_least_norm(driver):
    A = drawn(6, 2) @ drawn(2, 4)
    assert_same(lambda A, b: torch.linalg.lstsq(A, b, driver=driver), A, drawn(6))


@pytest.mark.parametrize(
    "function",
    [
        lambda A: torch.linalg.lu_solve(A, torch.tensor([3, 1]).int(), A),
        lambda A: torch.linalg.lu_solve(A, torch.tensor([1]).int(), A),
        lambda A: torch.lu_unpack(A, torch.tensor([0, 1]).int()),
        lambda A: torch.linalg.ldl_solve(A, torch.tensor([3, 1]).int(), A),
        lambda A: torch.linalg.solve_triangular(A, torch.ones(3, 2), upper=True),
        lambda A: torch.cholesky_solve(A.expand(2, 2, 2), A.expand(3, 2, 2)),
        lambda A: torch.linalg.solve(A, A.double()),
        lambda A: torch.linalg.inv(A.long()),
        lambda A: torch.linalg.inv(A.half()),
        lambda A: torch.linalg.cholesky(A[:1]),
        lambda A: torch.einsum("ij,jk", A, A.double()),
        lambda A: torch.einsum("i.j", A),
        lambda A: torch.einsum(A, [0, 52]),
        lambda A: torch.tensordot(A, A, ([0, 0], [0, 1])),
        lambda A: torch.cdist(A, A, compute_mode="quickly"),
    ],
)
def test_bad_input_raises(function):
    assert_same_error(function, torch.eye(2))


def drawn_einsum(draw: random.Random):
    sizes = {
        label: draw.choice([1, 2, 2, 3, 3, 0] if label == "Z" else [2, 3]) for label in "abcdZ"
    }
    terms, shapes = [], []
    for _ in range(draw.randint(1, 5)):
        labels = draw.choices(list(sizes), k=draw.randint(0, 3))
        own = {label: 1 if draw.random() < 0.2 else sizes[label] for label in labels}
        at, batch = draw.randint(0, len(labels)), draw.choice([None, None, (), (3,), (2, 1)])
        shape = [own[label] for label in labels]
        if batch is not None:
            labels[at:at], shape[at:at] = ["..."], batch
        terms.append(labels)
        shapes.append(shape)
    used = sorted({label for labels in terms for label in labels})
    out = "->" + "".join(draw.sample(used, draw.randint(0, len(used))))
    return ",".join(map("".join, terms)) + draw.choice([out, out, ""]), shapes


def test_einsum_on_random_equations():
    def evaluate(equation, *operands):
        return with_gradients(lambda *given: torch.einsum(equation, *given), *operands)

    draw = random.Random(0)
    for _ in range(150):
        equation, shapes = drawn_einsum(draw)
        assert_same(evaluate, equation, *(drawn(*s, seed=at) for at, s in enumerate(shapes)))


def test_einsum_takes_sublists():
    def forms(A, B):
        implicit = torch.einsum(A, [..., 30, 1], B, [1, 2])
        return implicit, torch.einsum(A, [..., 0, 1], B, [1, 2], [2, ...])

    assert_same(forms, drawn(2, 3, 4), drawn(4, 5))


def test_memory_stays_near_the_size_of_the_results():
    def peak():
        import tracemalloc

        square, points = torch.ones(100, 100), torch.ones(200, 400, requires_grad=True)
        triangle = torch.eye(200, requires_grad=True)
        tracemalloc.start()
        torch.einsum("ab,cd,bc,de->ae", square, square, square, square)
        torch.cdist(points, points, p=1).sum().backward()
        torch.linalg.solve_triangular(
            triangle, torch.ones(400, 200, 1), upper=True
        ).sum().backward()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert on_ours(peak) < 16 << 20  # each would take 64 MB or more if it were spelled out


@pytest.mark.parametrize("p", [1, 2, 3, math.inf])
def test_distances_between_many_points_of_which_some_coincide(p):
    x = drawn(70, 40)
    x[3] = x[5]
    mode = "donot_use_mm_for_euclid_dist"
    expected = assert_same(with_gradients, lambda x: torch.cdist(x, x, p, mode), x)
    by_default = on_ours(with_gradients, lambda x: torch.cdist(x, x, p), x)
    for found, wanted in zip(by_default, expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-10)
    assert_same(with_gradients, lambda x: torch.pdist(x, p), x)
