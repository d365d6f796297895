"""A library that Graft does not know, or that has no device to find, is left alone.

Each process has imported the libraries before it loads a device.
"""

import pytest
from starting import forked

PRELUDE = """
    import warnings; warnings.resetwarnings()
    import inspect, os, accelerate, safetensors.torch, sentence_transformers, torch, transformers
    import transformers.pipelines
    from torch_graft import GraftError, _integrations

    def members_of(library):
        '''All that its modules and their classes hold, and the entries of its tables.'''
        found = {}
        for title, module in list(sys.modules.items()):
            if title.partition(".")[0] == library:
                for name, member in list(vars(module).items()):
                    found[module, name] = member
                    if isinstance(member, type) and member.__module__.startswith(library):
                        found |= {(member, key): value for key, value in vars(member).items()}
                    elif name.isupper() and type(member) is dict:
                        found[module, name, "sim"] = "sim" in member
        return found

    def changed_since(before, library):
        now = members_of(library)
        keys = [k for k in {*before, *now} if library == "safetensors" or "safe_open" not in k]
        return [key for key in keys if before.get(key) is not now.get(key)]
    """

TRAIN = """
    rows = [{"input_ids": row, "labels": row} for row in torch.arange(8).view(2, 4)]
    config = transformers.GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1)
    arguments = transformers.TrainingArguments("run", use_cpu=True, max_steps=1, report_to=[])
    run = transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=rows)
    assert run.train().training_loss > 0
    """
LOAD = """
    safetensors.torch.save_file({"x": torch.ones(1)}, "file")
    assert safetensors.torch.load_file("file")["x"].item() == 1
    """
EMBED = """
    dense = sentence_transformers.base.modules.Dense(2, 3)
    model = sentence_transformers.SentenceTransformer(modules=[dense])
    assert model({"sentence_embedding": torch.ones(1, 2)})["sentence_embedding"].is_cpu
    """

# Where it can be, it is a name that the integration comes to late, so that there is much to undo.
REMOVED = {
    "accelerate": ("accelerate.utils.prepare_simple_launcher_cmd_env", TRAIN),
    "safetensors": ("safetensors.safe_open", LOAD),
    "sentence_transformers": ("sentence_transformers.util.get_device_name", EMBED),
    "transformers": ("transformers.Trainer._load_rng_state", TRAIN),
}


def start(source, before, folder, **variables):
    settings = {"GRAFT_DEVICE": "sim", "USE_HUB_KERNELS": None, **variables}
    done = forked(
        source, PRELUDE + before, cwd=folder, imported="sentence_transformers", **settings
    )
    return [line for line in done.stderr.splitlines() if line.startswith("graft: ")]


@pytest.mark.parametrize("library", REMOVED)
def test_a_library_without_the_wrapped_name_works_on_the_cpu(library, tmp_path):
    name, work = REMOVED[library]
    source = f"""
    assert not (changed := changed_since(before, {library!r})), changed
    assert [r.library for r in _integrations.reports() if r.state == "failed"] == [{library!r}]
    assert ("USE_HUB_KERNELS" in os.environ) == {library != "transformers"}
    """
    (line,) = start(source + work, f"del {name}; before = members_of({library!r})", tmp_path)
    assert f"{library} is left as it is" in line and f"{name.rpartition('.')[2]} is gone" in line


def test_a_launch_with_an_unknown_accelerate_raises(tmp_path):
    source = """
    group = torch.distributed  # So that it waits for no other rank.
    group.init_process_group("gloo", store=group.HashStore(), rank=0, world_size=1)
    assert "each process would train alone" in refusal(accelerate.Accelerator)
    """
    before = f"del {REMOVED['accelerate'][0]}"
    variables = {"WORLD_SIZE": 2, "LOCAL_RANK": 0, "GLOO_SOCKET_IFNAME": "lo"}
    assert len(start(source, before, tmp_path, **variables)) == 1


@pytest.mark.parametrize(
    ("variables", "is_touched"),
    [({}, True), ({"GRAFT_DEVICE": None}, False), ({"GRAFT_INTEGRATIONS": 0}, False)],
)
def test_libraries_are_touched_only_for_a_device(variables, is_touched, tmp_path):
    source = f"""
    for library, members in before.items():
        assert bool(changed := changed_since(members, library)) == {is_touched}, (library, changed)
    assert ("USE_HUB_KERNELS" in os.environ) == {is_touched}
    """
    before = f"before = {{library: members_of(library) for library in {[*REMOVED]}}}"
    assert start(source, before, tmp_path, **variables) == []
