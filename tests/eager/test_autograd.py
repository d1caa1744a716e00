"""The parts of autograd that op_db does not reach: modes, hooks, Functions and version checks."""

import gc
import threading
import weakref

import pytest
import torch

from tests.support.eager import assert_same, assert_same_error, on_ours, raised_on_ours, seeded


def leaf(*shape, seed=0):
    return seeded(*shape, seed=seed, requires_grad=True)


def accumulates_and_keeps_the_same_grad():
    x = leaf(3)
    (x * 2).sum().backward()
    first = x.grad
    (x * x).sum().backward()
    return x.grad, x.grad is first


def gradients_share_no_memory():
    results = []
    for size in (3, 20000):
        a, b, given = leaf(size), leaf(size, seed=1), torch.ones(size)
        (a + b).backward(given)
        a.grad.mul_(5)
        c, d = leaf(size), leaf(size, seed=1)
        ((c + d.view(-1)) * 3).sum().backward()
        c.grad.zero_()
        results += [b.grad, given, d.grad]
    return results


def hooks_change_gradients_in_order():
    x, log = leaf(3), []
    y = x * 2
    y.register_hook(lambda grad: log.append("y") or grad + 1)
    y.register_hook(lambda grad: grad * 100).remove()
    x.register_hook(lambda grad: log.append("x") or grad * 3)
    x.register_post_accumulate_grad_hook(lambda it: log.append(it.grad.tolist()))
    y.retain_grad()
    y.sum().backward()
    return log, x.grad, y.grad


def a_hook_stays_with_the_old_value_and_retain_grad_does_not():
    x, log = leaf(3), []
    y = x.clone()
    y.retain_grad()
    y.register_hook(lambda grad: log.append(grad.clone()))
    y.mul_(3)
    y.sum().backward()
    return log, y.grad


def hooks_survive_freezing():
    x = leaf(2)
    x.register_hook(lambda grad: grad * 7)
    x.requires_grad_(False).requires_grad_(True).sum().backward()
    return x.grad


def only_the_asked_inputs_get_gradients():
    a, b = leaf(2), leaf(2, seed=1)
    middle = a * b
    (middle * middle).sum().backward(inputs=[a, middle])
    unused = torch.autograd.grad(a.sum(), [a, b], allow_unused=True)
    return a.grad, b.grad, middle.grad, unused[1]


def what_is_not_needed_may_be_overwritten():
    w, constant = leaf(3), seeded(3, seed=1)
    x = w * 2
    y = x * constant
    x.add_(1)
    y.sum().backward()
    return w.grad


def data_escapes_the_version_check():
    x = leaf(3)
    y = (x * x).sum()
    x.data.mul_(2)
    y.backward()
    x.data = torch.ones(5, dtype=torch.float64)
    first, x.grad = x.grad, None
    (x * 3).sum().backward()
    return first, x.grad


def modes_nest_and_decorate():
    x, seen = leaf(1), []

    @torch.no_grad()
    def generate():
        yield (x * 2).requires_grad
        yield torch.is_grad_enabled()

    for value in generate():
        seen += [value, torch.is_grad_enabled()]
    with torch.no_grad():
        with torch.enable_grad():
            seen.append((x * 2).requires_grad)
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
    torch.set_grad_enabled(False)
    seen.append((x * 2).requires_grad)
    torch.set_grad_enabled(True)
    with torch.inference_mode():
        seen.append((x * 2).requires_grad)
    return seen, torch.no_grad(lambda: (x * 2).requires_grad)()


def a_function_of_several_outputs_twice_differentiated():
    class Both(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale):
            result, where = (x * scale).exp(), x > 0
            ctx.save_for_backward(x, result)
            ctx.scale, ctx.needs = scale, ctx.needs_input_grad
            return result, x * x, where

        @staticmethod
        def backward(ctx, by_exp, by_square, _):
            x, result = ctx.saved_tensors
            return by_exp * result * ctx.scale + 2 * x * by_square, None

    x = leaf(4)
    result, _, where = Both.apply(x, 0.5)
    (first,) = torch.autograd.grad(result.sum(), x, create_graph=True)
    first.sum().backward()
    return first, x.grad, where, result.grad_fn.needs, type(result.grad_fn).__name__


def functions_that_write_or_return_their_input():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return x

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.sign = -1

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.sign

    x = leaf(2, 3)
    y = x.clone()
    Double.apply(y[0])
    (Reverse.apply(y) * y * y).sum().backward()
    return y, x.grad, x.is_leaf


def complex_gradients_follow_the_conjugate_convention():
    x = leaf(3, 2)
    z = torch.view_as_complex(x * 1)
    z.real.mul_(3)
    ((z * z.conj().exp()).abs() + z.imag).sum().backward()
    return x.grad


def jacobians_and_hessians():
    x = seeded(3)
    functional = torch.autograd.functional
    return functional.jacobian(lambda v: v.sin() * v[0], x), functional.hessian(
        lambda v: (v**3).sum() * v[1], x
    )


def a_deep_graph_needs_no_recursion():
    x = y = leaf(1)
    for _ in range(5000):
        y = y + 1
    y.backward()
    return x.grad


def metadata_changes_in_place():
    x = leaf(2, 3)
    y = x * 2
    y.t_().unsqueeze_(0)
    (y * seeded(1, 3, 2)).sum().backward()
    return y.shape, x.grad


@pytest.mark.parametrize(
    "program",
    [
        accumulates_and_keeps_the_same_grad,
        gradients_share_no_memory,
        hooks_change_gradients_in_order,
        a_hook_stays_with_the_old_value_and_retain_grad_does_not,
        hooks_survive_freezing,
        only_the_asked_inputs_get_gradients,
        what_is_not_needed_may_be_overwritten,
        data_escapes_the_version_check,
        modes_nest_and_decorate,
        a_function_of_several_outputs_twice_differentiated,
        functions_that_write_or_return_their_input,
        complex_gradients_follow_the_conjugate_convention,
        jacobians_and_hessians,
        a_deep_graph_needs_no_recursion,
        metadata_changes_in_place,
    ],
)
def test_it_gives_what_pytorch_gives(program):
    assert_same(program)


def twice(loss):
    loss.backward()
    loss.backward()


def overwriting_what_a_function_saved():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_tensors[0]

    x = leaf(2) * 1
    y = Square.apply(x)
    x.zero_()
    y.sum().backward()


def a_nan_under_anomaly_detection():
    with torch.autograd.set_detect_anomaly(True):
        (torch.zeros(1, requires_grad=True).sqrt() * 0).backward()


@pytest.mark.parametrize(
    "program",
    [
        lambda: leaf(2).add_(1),
        lambda: leaf(2)[0].zero_(),
        lambda: twice((leaf(2) * 2).sum()),
        lambda: leaf(2).exp().add_(1).sum().backward(),
        lambda: (leaf(2) * 1).unbind()[0].add_(1),
        lambda: (leaf(2) * 2).backward(),
        lambda: seeded(1).backward(),
        lambda: torch.autograd.grad(leaf(1) * 2, leaf(1)),
        lambda: torch.arange(3).requires_grad_(),
        lambda: leaf(2).numpy(),
        lambda: torch.add(leaf(2), 1, out=torch.empty(2)),
        lambda: torch.ones(1).expand(3).add_(1),
        overwriting_what_a_function_saved,
        a_nan_under_anomaly_detection,
    ],
)
def test_it_refuses_what_pytorch_refuses(program):
    assert_same_error(program)


def test_a_graph_is_freed_without_the_cycle_collector():
    def program():
        gc.disable()
        try:
            x = leaf(3)
            saved = x * 2
            result = (saved * saved).exp()
            watched = [weakref.ref(it) for it in (saved, result, x)]
            loss = result.sum()
            del saved, result
            alive = [watched[0]() is not None]
            loss.backward()
            del x
            return alive + [it() is not None for it in watched]
        finally:
            gc.enable()

    assert on_ours(program) == [True, False, False, False]


@pytest.mark.parametrize("replaced", [0, 1])
def test_saved_data_replaced_by_another_size_never_reaches_a_kernel(replaced):
    def backward():
        operands = seeded(90, 300, requires_grad=True), seeded(300, requires_grad=True)
        y = torch.layer_norm(operands[0], (300,), operands[1])
        operands[replaced].data = operands[replaced].data[:2].clone()
        y.sum().backward()

    assert "whose data has since been replaced" in raised_on_ours(backward).trace


def test_saved_data_may_be_put_away_until_backward():
    def gradient():
        x, weight = seeded(4, 3, requires_grad=True), seeded(3, requires_grad=True)
        y, kept = torch.layer_norm(x, (3,), weight), weight.data
        weight.data = torch.empty(0)
        weight.data = kept.clone()
        return torch.autograd.grad(y, x, seeded(4, 3, seed=1))

    assert_same(gradient)
