"""Programs from other libraries, at small sizes and with seeded weights."""

import torch
from torch import Tensor, nn


def rnnt_search() -> nn.Module:
    from torchaudio.models import RNNTBeamSearch, emformer_rnnt_model

    symbols = 64
    model = emformer_rnnt_model(
        input_dim=80,
        encoding_dim=128,
        num_symbols=symbols,
        segment_length=16,
        right_context_length=4,
        time_reduction_input_dim=32,
        time_reduction_stride=4,
        transformer_num_heads=4,
        transformer_ffn_dim=256,
        transformer_num_layers=3,
        transformer_dropout=0.0,
        transformer_activation="gelu",
        transformer_left_context_length=30,
        transformer_max_memory_size=0,
        transformer_weight_init_scale_strategy="depthwise",
        transformer_tanh_on_mem=True,
        symbol_embedding_dim=64,
        num_lstm_layers=2,
        lstm_layer_norm=True,
        lstm_layer_norm_epsilon=1e-3,
        lstm_dropout=0.0,
    )
    # As in a trained model, the scores are peaked and most frames are blank.
    model.joiner.linear.weight.data *= 4
    model.joiner.linear.bias.data[-1] += 6
    return RNNTBeamSearch(model, blank=symbols - 1, step_max_tokens=4)


class _Forces(nn.Module):
    def __init__(self, potential: nn.Module) -> None:
        super().__init__()
        self.potential = potential

    def forward(self, species: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        positions = positions.detach().requires_grad_(True)
        energies = self.potential((species, positions)).energies
        slope = torch.autograd.grad([energies.sum()], [positions])[0]
        assert slope is not None
        return energies.detach(), -slope


def torchani() -> nn.Module:
    from torchani.arch import simple_ani

    elements = "H", "C", "N", "O"
    return _Forces(simple_ani(elements, "wb97x-631gd", strategy="pyaev", self_energies="zero"))


class _LlamaStep(nn.Module):
    """Takes and gives the cache as one tensor for the keys and one for the values."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, tokens: Tensor, keys: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        from transformers import DynamicCache

        cache, past = DynamicCache(), keys.size(3)
        for layer in range(self.model.config.num_hidden_layers):
            cache.update(keys[layer], values[layer], layer)
        seen = torch.arange(past + tokens.size(1))
        places = seen[past:]
        mask = torch.where(seen <= places[:, None], 0.0, -1e9)[None, None]
        logits = self.model(tokens, mask, places[None], cache, use_cache=True).logits
        keys = torch.stack([layer.keys for layer in cache.layers])
        return logits[:, -1], keys, torch.stack([layer.values for layer in cache.layers])


class _Generation(nn.Module):
    def __init__(self, step: nn.Module, empty_cache: Tensor) -> None:
        super().__init__()
        self.step = step
        self.register_buffer("empty_cache", empty_cache)

    def forward(self, prompt: Tensor, most: int) -> Tensor:
        text, tokens, keys, values = prompt, prompt, self.empty_cache, self.empty_cache
        for _ in range(most):
            logits, keys, values = self.step(tokens, keys, values)
            tokens = logits.argmax(-1, keepdim=True)
            text = torch.cat([text, tokens], dim=1)
            if tokens.item() == 2:
                break
        return text


def llama() -> nn.Module:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=1000,
        hidden_size=128,
        intermediate_size=352,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.1,
    )
    cache = torch.randn(4, 1, 2, 5, 32)
    example = torch.randint(1000, (1, 3)), cache, cache.clone()
    step = _LlamaStep(LlamaForCausalLM(config)).eval()
    return _Generation(
        torch.jit.trace(step, example, check_trace=False), torch.zeros(4, 1, 2, 0, 32)
    )
