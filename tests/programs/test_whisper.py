"""Speech recognition, from the samples to the tokens."""

import copy

import pytest
import torch
import transformers as hf
from compare import assert_same, noise

pytestmark = pytest.mark.on("ocl")


def test_whisper_transcribes_as_on_the_cpu(dev, module):
    torch.manual_seed(0)
    sizes = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "vocab_size": 50}
    sizes |= {"encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 50}
    sizes |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 3}
    config = hf.WhisperConfig(**sizes, **tokens, begin_suppress_tokens=[2], init_std=0.3)
    model = hf.WhisperForConditionalGeneration(config).eval()
    extractor = hf.WhisperFeatureExtractor(chunk_length=1)
    time = torch.arange(16000) / 16000
    audio = (torch.sin(4000 * time**2) + 0.1 * noise(16000)).numpy()

    def transcribe(device):
        features = extractor(audio, sampling_rate=16000, return_tensors="pt", device=device)
        features = features.input_features
        text = copy.deepcopy(model).to(device).generate(features.to(device), max_new_tokens=6)
        return features, text

    want = transcribe("cpu")
    module.reset_route_counts()
    got = transcribe(dev)
    assert module.route_counts()["program"]["aten::_fft_r2c"] == 1
    assert_same(got[0], want[0], rtol=0, atol=1e-4)
    assert_same(got[1], want[1])
    assert len(want[1].unique()) > 1
