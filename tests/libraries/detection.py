"""torchvision's ops and a Mask R-CNN, on the selected device and against the CPU.

test_torchvision.py runs this as a script, since the other tests here have another device.
"""

import copy

import torch
from compare import assert_like_cpu, noise
from torchvision import ops
from torchvision.models import detection

DEVICE = torch.accelerator.current_accelerator().type
NAN = float("nan")

# Inside, past each edge, tiny, inside out, and outside altogether.
REGIONS = torch.tensor(
    [
        [0, 2.3, 4.1, 21.7, 17.2],
        [1, -9, -5, 50, 40],
        [1, 5, 5, 5.2, 5.1],
        [0, 12, 11, 3, 1],
        [1, 70, 70, 80, 90],
    ]
)


def assert_same_kept(boxes, scores, threshold):
    assert_like_cpu(DEVICE, lambda d: ops.nms(boxes.to(d), scores.to(d), threshold))


def nms_keeps_the_same_boxes():
    corners = (noise(1000, 2) * 10).round()
    boxes = torch.cat([corners, corners + (noise(1000, 2, seed=1).abs() * 9).round()], 1)
    scores = (noise(1000, seed=2) * 20).round()
    boxes[7, 0] = scores[9] = NAN
    # Many overlaps are exactly a half, or 0.3 rounded up to a float32.
    for count, threshold in ((1000, 0.5), (1000, 0.3), (33, 0.0), (1, 0.5), (0, 0.5)):
        assert_same_kept(boxes[:count], scores[:count], threshold)

    # Each box overlaps only its neighbours, so whether it stays depends on all before it.
    chain = torch.arange(201.0)[:, None] * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 2, 1])
    assert_same_kept(chain, -torch.arange(201.0), 0.2)


def pooled_with_gradient(pool, device, regions=REGIONS):
    images = (noise(2, 3, 13, 17) * 3).round().to(device).requires_grad_()
    pooled = pool(images, regions.to(device))
    return pooled, torch.autograd.grad(pooled, images, noise(*pooled.shape, seed=1).to(device))


def regions_are_pooled_alike():
    for pool in (
        ops.RoIAlign((3, 4), 0.5, 2),
        ops.RoIAlign((3, 4), 0.5, -1),
        ops.RoIAlign((3, 4), 0.5, 2, aligned=True),
        ops.RoIPool((3, 4), 0.5),
    ):
        for regions in (REGIONS, REGIONS[:0]):
            assert_like_cpu(DEVICE, lambda d: pooled_with_gradient(pool, d, regions))  # noqa: B023


def a_region_of_no_image_raises():
    try:
        pooled_with_gradient(ops.RoIAlign(2, 0.5, 2), DEVICE, REGIONS + 1)
        torch.accelerator.synchronize()
    except RuntimeError as error:
        assert "a region names no image" in str(error)
    else:
        raise AssertionError("it read past the last image")


def autocast_pools_in_float32():
    images, pool = noise(2, 3, 13, 17).bfloat16(), ops.RoIAlign((3, 4), 0.5, 2)
    with torch.autocast(DEVICE, torch.bfloat16):
        pooled = pool(images.to(DEVICE), REGIONS.to(DEVICE))
    torch.testing.assert_close(pooled.cpu(), pool(images.float(), REGIONS).bfloat16())


def deterministic_mode_repeats_the_gradient():
    pool, regions = ops.RoIAlign((3, 4), 0.5, 2), REGIONS.repeat(400, 1)
    torch.set_deterministic_debug_mode("error")
    first, second = (pooled_with_gradient(pool, DEVICE, regions)[1][0].cpu() for _ in range(2))
    torch.set_deterministic_debug_mode("default")
    assert torch.equal(first, second)
    torch.testing.assert_close(
        first, pooled_with_gradient(pool, "cpu", regions)[1][0], rtol=1e-4, atol=1e-3
    )


def small_mask_rcnn():
    """Its samplers have room for every box, so that no random draw decides anything."""
    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 4, 8, 8)
    backbone.out_channels = 4
    return detection.MaskRCNN(
        backbone,
        min_size=48,
        max_size=48,
        rpn_anchor_generator=detection.rpn.AnchorGenerator([[12, 20]], [[1.0]]),
        box_head=detection.faster_rcnn.TwoMLPHead(4 * 7 * 7, 8),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(8, 3),
        mask_head=detection.mask_rcnn.MaskRCNNHeads(4, [4], 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(4, 4, 3),
    )


def mask_rcnn_takes_the_same_step():
    untrained = small_mask_rcnn()
    target = {
        "boxes": torch.tensor([[7.0, 8, 25, 27], [22, 21, 35, 34]]),
        "labels": torch.tensor([1, 2]),
        "masks": (noise(2, 40, 40) > 0).to(torch.uint8),
    }

    def step(device):
        model = copy.deepcopy(untrained).to(device)
        images = [noise(3, 40, 40, seed=seed).sigmoid().to(device) for seed in range(2)]
        targets = [{key: value.to(device) for key, value in target.items()} for _ in images]
        losses = model(images, targets)
        sum(losses.values()).backward()
        gradients = [parameter.grad for parameter in model.parameters()]
        assert all(gradient.any() for gradient in gradients)
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        return losses, gradients, [*model.parameters()]

    assert_like_cpu(DEVICE, step)


if __name__ == "__main__":
    for check in (
        nms_keeps_the_same_boxes,
        regions_are_pooled_alike,
        a_region_of_no_image_raises,
        autocast_pools_in_float32,
        deterministic_mode_repeats_the_gradient,
        mask_rcnn_takes_the_same_step,
    ):
        check()
        print(check.__name__)
