"""Mixed precision, by CUDA's rules."""

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, noise, ramp


@pytest.mark.parametrize("low", [torch.float16, torch.bfloat16])
def test_each_kind_of_op_gets_its_dtype(dev, low):
    x, w = ramp(2, 3).to(dev), ramp(4, 3).to(dev).requires_grad_()
    with torch.autocast(dev, dtype=low):
        y = F.linear(x, w)
        lowered = y, x @ x.t(), F.conv1d(x, x[..., None].expand(2, 3, 1)[:, :2]), y + y, y.relu()
        lowered += torch.linalg.multi_dot([x, x.t(), x]), y.sum(dtype=low), torch.atan2(y, y)
        raised = y.exp(), y.softmax(1), y.sum(), F.layer_norm(y, [4]), y.norm(), F.mse_loss(y, y)
        raised += torch.addcmul(y, y, y.float()), x + 1, torch.fft.rfft(y).real
        untouched = x.double() @ x.double().t(), x.long().sum(), ramp(2, 2) @ ramp(2, 2)
        with torch.autocast(dev, enabled=False):
            assert (x @ x.t()).dtype == torch.float32
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            F.binary_cross_entropy(x / 9, x / 9)
    assert {t.dtype for t in lowered} == {low} and {t.dtype for t in raised} == {torch.float32}
    assert [t.dtype for t in untouched] == [torch.double, torch.long, torch.float32]
    y.sum().backward()
    assert_same(y, F.linear(ramp(2, 3).to(low), ramp(4, 3).to(low)))
    assert_same(w.grad, ramp(2, 3).sum(0).expand(4, 3))


@pytest.mark.on("sim")
def test_the_ops_are_cudas(dev):
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    cudas, ours = (
        {op for op in torch._C._dispatch_get_all_op_names() if has_kernel(op, f"Autocast{key}")}
        for key in ("CUDA", "PrivateUse1")
    )
    assert len(cudas) > 100
    assert {op for op in cudas - ours if op.startswith("aten::") and "cudnn" not in op} == set()
    assert {op for op in ours - cudas if "fft_" not in op and "stft" not in op} == set()
    with torch.autocast(dev):
        root = torch.linalg.matrix_sqrth(4 * torch.eye(2, dtype=torch.half, device=dev))
    assert_same(root, 2 * torch.eye(2))


@pytest.mark.parametrize("fused", [False, True])
def test_grad_scaler_steps_and_skips_an_overflow(dev, fused):
    weight = torch.ones(1, 3, device=dev, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.5, fused=fused)
    scaler = torch.amp.GradScaler(dev, init_scale=2.0**15)
    history = []
    for _ in range(2):
        optimizer.zero_grad()
        with torch.autocast(dev, dtype=torch.float16):
            loss = F.linear(ramp(1, 3).to(dev), weight).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        history.append((scaler.get_scale(), weight.tolist()))
    assert history == [(2.0**14, [[1, 1, 1]]), (2.0**14, [[0.5, 0, -0.5]])]


@pytest.mark.parametrize("low", [torch.float16, torch.bfloat16])
def test_causal_attention_in_low_precision_hides_the_future(dev, low):
    q, k, v = noise(3, 1, 2, 32, 16).to(dev)
    later = v.clone()
    later[:, :, 9:] = 100
    with torch.autocast(dev, dtype=low):
        a, b = (F.scaled_dot_product_attention(q, k, t, is_causal=True) for t in (v, later))
    assert a.dtype == low and torch.equal(a[:, :, :9], b[:, :, :9]) and not torch.equal(a, b)


def test_the_parts_of_an_op_keep_their_dtypes(dev):
    a = torch.full((2, 2), 256, dtype=torch.half).to(dev)
    with torch.autocast(dev, dtype=torch.half):
        product = torch.mm(a, a, out_dtype=torch.float)
    assert_same(product, torch.full((2, 2), 131072.0))


def test_the_modules_amp_has_the_arguments_of_cudas(dev, module):
    amp, seen = module.amp, []

    class Square(torch.autograd.Function):
        @staticmethod
        @amp.custom_fwd(cast_inputs=torch.float32)
        def forward(context, x):
            context.save_for_backward(x)
            return x * x

        @staticmethod
        @amp.custom_bwd
        def backward(context, grad):
            return 2 * context.saved_tensors[0] * grad

    class Noted(torch.autograd.Function):
        forward = staticmethod(amp.custom_fwd(lambda _, x: x.clone()))

        @staticmethod
        @amp.custom_bwd
        def backward(_, grad):
            seen.append(torch.is_autocast_enabled(dev))
            return grad

    weight, scaler = ramp(1, 2).to(dev).requires_grad_(), amp.GradScaler(4.0)
    with amp.autocast():
        y = F.linear(ramp(1, 2).to(dev), weight)
        loss = Noted.apply(Square.apply(y)).sum()
        with amp.autocast(False):
            assert (weight @ weight.t()).dtype == torch.float32
    assert (y.dtype, loss.item()) == (torch.float16, 25)
    scaler.scale(loss).backward()
    assert weight.grad.tolist() == [[40, 80]] and seen == [True]
    scaler.step(torch.optim.SGD([weight], lr=0.5))
    assert weight.tolist() == [[-4, -8]]
    assert amp.autocast(dtype=torch.bfloat16)(torch.mm)(weight, weight.t()).dtype == torch.bfloat16
