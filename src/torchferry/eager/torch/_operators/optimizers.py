"""What optimizers call with `fused=True`. They have already counted the step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .._core import Tensor, operator

Tensors = Sequence[Tensor]


def _descents(
    parameters: Tensors,
    grads: Tensors,
    weight_decay: float,
    maximize: bool,
    grad_scale: Tensor | None,
    found_inf: Tensor | None,
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Each parameter's position, itself, and the gradient to go against."""
    if grad_scale is not None or found_inf is not None:
        raise NotImplementedError("fused optimizers with grad_scale or found_inf")
    for at, (parameter, grad) in enumerate(zip(parameters, grads, strict=True)):
        grad = -grad if maximize else grad
        yield at, parameter, grad.add(parameter, alpha=weight_decay) if weight_decay else grad


def _define_adam(name: str, is_decoupled: bool) -> None:
    @operator(name)
    def adam(
        self: Tensors,
        grads: Tensors,
        exp_avgs: Tensors,
        exp_avg_sqs: Tensors,
        max_exp_avg_sqs: Tensors,
        state_steps: Tensors,
        *,
        lr: float | Tensor,
        beta1: float,
        beta2: float,
        weight_decay: float,
        eps: float,
        amsgrad: bool,
        maximize: bool,
        grad_scale: Tensor | None = None,
        found_inf: Tensor | None = None,
    ) -> None:
        lr, beta1, beta2 = float(lr), float(beta1), float(beta2)
        decay = 0 if is_decoupled else weight_decay
        for at, parameter, grad in _descents(self, grads, decay, maximize, grad_scale, found_inf):
            if is_decoupled and weight_decay:
                parameter.mul_(1 - lr * weight_decay)
            step, mean = float(state_steps[at]), exp_avgs[at].lerp_(grad, 1 - beta1)
            square = exp_avg_sqs[at].mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
            if amsgrad:
                square = max_exp_avg_sqs[at].clamp_min_(square)
            spread = square.sqrt().div_((1 - beta2**step) ** 0.5).add_(eps)
            parameter.addcdiv_(mean, spread, value=-lr / (1 - beta1**step))


_define_adam("torch._fused_adam_", False)
_define_adam("torch._fused_adamw_", True)


@operator("torch._fused_sgd_")
def sgd(
    self: Tensors,
    grads: Tensors,
    momentum_buffer_list: Tensors,
    *,
    weight_decay: float,
    momentum: float,
    lr: float | Tensor,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    for at, parameter, grad in _descents(
        self, grads, weight_decay, maximize, grad_scale, found_inf
    ):
        if momentum:
            velocity = momentum_buffer_list[at]
            if is_first_step:
                velocity.copy_(grad)
            else:
                velocity.mul_(momentum).add_(grad, alpha=1 - dampening)
            grad = grad.add(velocity, alpha=momentum) if nesterov else velocity
        parameter.add_(grad, alpha=-float(lr))


@operator("torch._fused_adagrad_")
def adagrad(
    self: Tensors,
    grads: Tensors,
    state_sums: Tensors,
    state_steps: Tensors,
    *,
    lr: float | Tensor,
    lr_decay: float,
    weight_decay: float,
    eps: float,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    for at, parameter, grad in _descents(
        self, grads, weight_decay, maximize, grad_scale, found_inf
    ):
        rate = float(lr) / (1 + (float(state_steps[at]) - 1) * lr_decay)
        parameter.addcdiv_(grad, state_sums[at].addcmul_(grad, grad).sqrt().add_(eps), value=-rate)
