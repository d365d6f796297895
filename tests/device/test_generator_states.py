"""A generator's graph-safe state, which is shared where get_state copies."""

import pytest
import torch


def draw(generator):
    return torch.rand(4, device=generator.device, generator=generator).tolist()


def test_a_graph_safe_state_is_shared_and_a_clone_is_not(dev):
    generator = torch.Generator(dev).manual_seed(3)
    shared, clone = generator.graphsafe_get_state(), generator.clone_state()
    assert [draw(generator), draw(shared), draw(generator)] == [draw(clone) for _ in range(3)]
    with pytest.raises(RuntimeError, match=f"state of a {dev} generator"):
        generator.graphsafe_set_state(torch.Generator())


def test_the_default_generator_switches_between_states(dev, module):
    default = module.default_generators[0]
    own, other = default.graphsafe_get_state(), torch.Generator(dev).manual_seed(5)
    models = [own.clone_state(), other.clone_state()]
    for _ in range(2):
        for state, model in ((other, models[1]), (own, models[0])):
            default.graphsafe_set_state(state)
            assert torch.rand(4, device=dev).tolist() == draw(model)
