"""torchvision's ops: as programs, and under autocast."""

import pytest
import torch
from forks import FOLDER, VARIABLES, in_a_fork
from support import run

PRELOAD = ("lightning", "pytorch_lightning", "torchvision")  # One process with test_lightning.py.


def test_detection_with_no_fallback():
    done = run(FOLDER / "detection.py", GRAFT_DEVICE="ocl", GRAFT_FALLBACK="error", **VARIABLES)
    assert done.returncode == 0 and "graft:" not in done.stderr, done.stdout + done.stderr
    assert done.stdout.splitlines()[-1] == "mask_rcnn_takes_the_same_step"


@pytest.mark.parametrize("dtype_name", ["float16", "bfloat16"])
@in_a_fork
def test_each_op_runs_in_float32(dtype_name):
    from torchvision import ops

    torch.manual_seed(0)
    dtype = getattr(torch, dtype_name)
    image = torch.randn(1, 4, 20, 20).to(dtype)
    # 16 bits would round these, and the indices of the maxima too.
    boxes = torch.tensor([[0, 1.013, 2.007, 17.503, 18.997], [0, 1.1, 2.1, 17.6, 19.0]])
    offset, weight = torch.randn(1, 2, 20, 20), torch.randn(3, 4, 1, 1)

    def results(image):
        image = image.detach().requires_grad_()
        rois = boxes.to(image.device)
        pools = (ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool)
        outputs = [pool(image, rois, 2) for pool in pools]
        outputs += [ops.deform_conv2d(image, offset.to(image.device), weight.to(image.device))]
        gradients = [torch.autograd.grad(output.sum(), image)[0] for output in outputs]
        return outputs + gradients, ops.nms(rois[:, 1:], image[0, 0, 0, :2].detach(), 0.5)

    expected, kept = results(image.float())
    with torch.autocast("sim", dtype):
        found, found_kept = results(image.to("sim"))
    torch.testing.assert_close([each.cpu() for each in found], [e.to(dtype) for e in expected])
    assert found_kept.device.type == "sim" and found_kept.tolist() == kept.tolist()


@in_a_fork
def test_mask_rcnn_trains_and_detects():
    from torchvision.models import detection

    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 4, 8, 8)
    backbone.out_channels = 4
    model = detection.MaskRCNN(
        backbone,
        min_size=32,
        max_size=32,
        rpn_anchor_generator=detection.rpn.AnchorGenerator([[16]], [[1.0]]),
        box_head=detection.faster_rcnn.TwoMLPHead(4 * 7 * 7, 8),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(8, 2),
        mask_head=detection.mask_rcnn.MaskRCNNHeads(4, [4], 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(4, 4, 2),
    ).to("sim")
    images = [torch.rand(3, 32, 32, device="sim")]
    target = {"boxes": torch.tensor([[8.0, 8, 24, 24]]), "labels": torch.tensor([1])}
    target["masks"] = torch.ones(1, 32, 32, dtype=torch.uint8)
    targets = [{key: value.to("sim") for key, value in target.items()}]

    def losses(is_mixed):
        torch.manual_seed(1)
        with torch.autocast("sim", torch.float16, enabled=is_mixed):
            return model(images, targets)

    mixed = losses(is_mixed=True)
    torch.testing.assert_close(mixed, losses(is_mixed=False), rtol=0.02, atol=0.001)
    sum(mixed.values()).backward()
    assert backbone.weight.grad.isfinite().all() and backbone.weight.grad.any()
    with torch.autocast("sim", torch.float16):
        (found,) = model.eval()(images)
    assert len(found["masks"]) == len(found["boxes"]) > 0 and found["masks"].device.type == "sim"
