"""What release 1.0 stored, and every later one has to open."""

import torch


def test_a_generators_state_is_its_seed_and_position(dev):
    seed, offset = 2**63 + 5, 2**40
    state = torch.tensor([*seed.to_bytes(8, "little"), *offset.to_bytes(8, "little")]).byte()
    generator = torch.Generator(dev).set_state(state)
    assert (generator.initial_seed(), generator.get_offset()) == (seed, offset)
    assert torch.equal(generator.get_state(), state)
