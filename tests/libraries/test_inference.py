"""Loading weights, pipelines, generation and embeddings."""

from unittest import mock

import accelerate
import peft
import pytest
import safetensors.torch
import sentence_transformers
import torch
import transformers
from forks import in_a_fork
from hugging_face import DEVICE, TOKENS, in_ranks, llama, outputs_of

FIRST, SECOND = f"{DEVICE}:0", f"{DEVICE}:1"
SPLIT = {"model.embed_tokens": 1, "model.layers.0": 1, "model.layers.1": 0, "model.norm": 0}
SPLIT |= {"model.rotary_emb": 1, "lm_head": 0}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "graft", "takes", "root"]
TEXTS = ["a graft", "a graft takes root", "root"]


@torch.no_grad()
def logits_of(model):
    return model.eval()(TOKENS[:2].to(model.get_input_embeddings().weight.device)).logits.cpu()


def save_bert(folder="bert"):
    torch.manual_seed(2)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=len(WORDS), num_hidden_layers=1, num_labels=1, initializer_range=0.5, **sizes
    )
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return folder


@in_a_fork
def test_safetensors_takes_the_devices_name():
    safetensors.torch.save_file({"tokens": TOKENS.to(DEVICE)}, "file")
    torch.accelerator.set_device_index(1)
    places = {DEVICE: SECOND, FIRST: FIRST, torch.device(FIRST): FIRST, 0: FIRST, "cpu": "cpu"}
    for device, place in places.items():
        with safetensors.safe_open("file", "pt", device) as file:
            assert isinstance(file, safetensors.safe_open)
            loaded = [file.get_tensor("tokens"), file.get_slice("tokens")[:]]
        for backend in ("mmap", "pread"):
            loaded += safetensors.torch.load_file("file", device, backend=backend).values()
        assert all(str(each.device) == place and each.cpu().equal(TOKENS) for each in loaded)
    with pytest.raises(safetensors.SafetensorError, match="other"):
        safetensors.safe_open("file", "pt", "other")


@pytest.mark.parametrize("device", ["cpu", SECOND])
@in_a_fork
def test_an_adapter_loads(device):
    config = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    (adapted := peft.get_peft_model(llama(), config)).save_pretrained("adapter")
    loaded = peft.PeftModel.from_pretrained(llama().to(device), "adapter")
    assert {str(parameter.device) for parameter in loaded.parameters()} == {device}
    torch.testing.assert_close(logits_of(loaded), logits_of(adapted))


@pytest.mark.parametrize(
    "device_map",
    ["auto", {"": DEVICE}, SPLIT, SPLIT | {"model.layers.0": "cpu", "model.layers.1": "disk"}],
    ids=["auto", "one", "two", "offloaded"],
)
@in_a_fork
def test_a_checkpoint_is_dispatched(device_map):
    (model := llama()).save_pretrained("model")
    options = {"device_map": device_map, "offload_folder": "offload"}
    with accelerate.init_empty_weights():
        empty = llama()
    for loaded in (
        accelerate.load_checkpoint_and_dispatch(
            empty, "model", no_split_module_classes=["LlamaDecoderLayer"], **options
        ),
        transformers.AutoModelForCausalLM.from_pretrained("model", **options).train(),
    ):
        seen = outputs_of(loaded.model.layers[1].mlp)
        torch.testing.assert_close(logits_of(loaded), logits_of(model))
        assert [torch.device(device).type for device, _ in seen] == [DEVICE], seen


@in_a_fork
def test_tensor_parallel_loading_starts_its_process_group():
    llama().save_pretrained("model")

    def rank():
        model = transformers.AutoModelForCausalLM.from_pretrained("model", tp_plan="auto")
        assert model.device == torch.device(DEVICE, torch.distributed.get_rank())
        torch.testing.assert_close(logits_of(model), logits_of(llama()))

    in_ranks(rank)


@in_a_fork
def test_where_a_pipeline_runs():
    folder, scores = save_bert(), []
    for options, place in [
        ({"device": "cpu"}, "cpu"),
        ({"device": -1}, "cpu"),
        ({"device_map": "cpu"}, "cpu"),
        ({}, FIRST),
        ({"device": 0}, FIRST),
        ({"device": 1}, SECOND),
        ({"device": DEVICE}, FIRST),
        ({"device_map": {"bert": 1, "dropout": 1, "classifier": 0}}, SECOND),
    ]:
        pipeline = transformers.pipeline("text-classification", folder, **options)
        seen = outputs_of(pipeline.model.bert.embeddings)
        scores.append([result["score"] for result in pipeline(TEXTS)])
        assert seen == {(place, torch.float32)} and scores[-1] == pytest.approx(scores[0], rel=1e-4)
        with pipeline.device_placement():
            assert str(torch.empty(0, device=pipeline.device.type).device) == place, options


def generate(model, **options):
    prompt = TOKENS[:2].to(model.device)
    return model.eval().generate(prompt, max_new_tokens=4, return_dict_in_generate=True, **options)


@in_a_fork
def test_an_offloaded_cache_gives_the_same_tokens():
    llama().save_pretrained("model")
    split = transformers.AutoModelForCausalLM.from_pretrained("model", device_map=SPLIT)
    for model, layers in [
        (llama(layers=1).to(FIRST), 1),
        (llama(layers=3).to(SECOND), 3),
        (split, 2),
    ]:
        for cache, beams in [("offloaded", 1), ("offloaded", 2), ("offloaded_static", 1)]:
            options = {"num_beams": beams, "output_logits": True}
            got = generate(model, cache_implementation=cache, **options)
            want = generate(llama(layers=layers), **options)
            torch.testing.assert_close(got.logits, want.logits, check_device=False)
            assert got.sequences.tolist() == want.sequences.tolist()
            assert got.past_key_values.layers[-1].keys.device.type == "cpu"


@in_a_fork
def test_a_static_cache_compiles_itself():
    def graphs_made(**options):
        before = torch._dynamo.utils.counters["stats"]["unique_graphs"]
        assert generate(llama().to(DEVICE), **options).sequences.tolist() == want
        return torch._dynamo.utils.counters["stats"]["unique_graphs"] - before

    want = generate(llama()).sequences.tolist()
    assert graphs_made() == graphs_made(cache_implementation="static", disable_compile=True) == 0
    assert graphs_made(cache_implementation="static") == 1
    assert graphs_made(cache_implementation="offloaded_static") == 0


@in_a_fork
def test_continuous_batching_gives_the_same_tokens_and_fits_the_device():
    module, room = torch.get_device_module(DEVICE), 32 << 20
    prompts = [TOKENS[index, : 3 + index] for index in range(3)]
    config = transformers.GenerationConfig(max_new_tokens=4, do_sample=False, eos_token_id=-1)
    want = [llama().generate(row[None], config)[0, len(row) :].tolist() for row in prompts]
    batching = transformers.ContinuousBatchingConfig(max_batch_tokens=8, max_requests_per_batch=2)
    model = llama().to(SECOND).eval()
    with mock.patch.object(module, "mem_get_info", return_value=(room, room)) as measure:
        outputs = model.generate_batch([row.tolist() for row in prompts], config, batching)
    measure.assert_called_once_with(model.device)
    assert room / 2 < module.max_memory_allocated(SECOND) < room
    assert [output.generated_tokens for output in outputs.values()] == want, outputs


@pytest.mark.parametrize("kind", ["SentenceTransformer", "CrossEncoder"])
@in_a_fork
def test_sentence_transformers_use_the_device(kind):
    def scores(place, **options):
        model = getattr(sentence_transformers, kind)(folder, **options)
        assert str(model.device) == place, model.device
        if kind == "CrossEncoder":
            return model.predict([(TEXTS[0], text) for text in TEXTS])
        return model.encode(TEXTS)

    folder = save_bert()
    torch.testing.assert_close(scores(FIRST), scores("cpu", device="cpu"))


@in_a_fork
def test_a_pool_has_a_process_for_each_device():
    """The processes are not started, since each would import the libraries again."""
    model = sentence_transformers.SentenceTransformer(save_bert())
    with mock.patch("torch.multiprocessing.get_context") as get_context:
        model.start_multi_process_pool()
        model.start_multi_process_pool(["cpu"])
    calls = get_context.return_value.Process.call_args_list
    assert [call.kwargs["args"][0] for call in calls] == [FIRST, SECOND, "cpu"]
