"""Small models of well-known packages, with random weights, and arguments for each.

`make test-slow` installs the packages.
"""

# ruff: noqa: E402

import sys
import types
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

# The wheels' C++ was built for another release of PyTorch. Their Python imports without it.
sys.modules["torchvision._meta_registrations"] = types.ModuleType("without_extension")
sys.modules["torchaudio._extension"] = types.SimpleNamespace(
    _IS_TORCHAUDIO_EXT_AVAILABLE=False, fail_if_no_align=lambda function: function
)

import e3nn.nn
import kornia
import timm
import torch_geometric.nn as geometric
import torchaudio
import torchvision
import transformers
from e3nn import o3


class Model(NamedTuple):
    build: Callable[[], nn.Module]
    # Takes a scale, 1 or 2. The sizes that the model leaves free grow with it.
    arguments: Callable[[int], tuple]


def images(side=32, channels=3, is_fixed=False):
    return lambda n: (torch.rand(n + 1, channels, side, side if is_fixed else side * n),)


def of_timm(name, side=32, is_fixed=False, **options):
    def build():
        return timm.create_model(name, num_classes=5, **options)

    return Model(build, images(side, is_fixed=is_fixed))


TIMM = {
    "resnet": of_timm("test_resnet"),
    "efficientnet": of_timm("test_efficientnet"),
    "efficientnet_evos": of_timm("test_efficientnet_evos"),
    "mobilenet": of_timm("tf_mobilenetv3_small_minimal_100"),
    "byobnet": of_timm("test_byobnet"),
    "nfnet": of_timm("test_nfnet"),
    "convnext": of_timm("test_convnext"),
    "mambaout": of_timm("test_mambaout"),
    "vit": of_timm("test_vit", 32, True, img_size=32, depth=2),
    "eva": of_timm("eva02_tiny_patch14_224", 28, True, img_size=28, depth=2, embed_dim=48),
    "beit": of_timm("beit_base_patch16_224", 32, True, img_size=32, depth=2, embed_dim=48),
    "swin": of_timm(
        "swin_tiny_patch4_window7_224",
        56,
        True,
        img_size=56,
        embed_dim=12,
        depths=(2, 1),
        num_heads=(2, 4),
    ),
    "mixer": Model(
        lambda: timm.models.MlpMixer(5, 32, num_blocks=2, embed_dim=32), images(is_fixed=True)
    ),
    "xcit": of_timm("xcit_nano_12_p16_224", depth=1, embed_dim=32),
    "poolformer": Model(lambda: timm.models.MetaFormer(depths=(1, 1), dims=(8, 16)), images()),
}


def of_kornia(build, channels=3, **options):
    return Model(build, images(channels=channels, **options))


def image_pairs(n):
    return images()(n) + images()(n)


KORNIA = {
    "gaussian_blur": of_kornia(lambda: kornia.filters.GaussianBlur2d((3, 5), (1.5, 1.0))),
    "median_blur": of_kornia(lambda: kornia.filters.MedianBlur((3, 3))),
    "sobel": of_kornia(kornia.filters.Sobel),
    "laplacian": of_kornia(lambda: kornia.filters.Laplacian(3)),
    "canny": of_kornia(kornia.filters.Canny),
    "rgb_to_hsv": of_kornia(kornia.color.RgbToHsv),
    "rgb_to_lab": of_kornia(kornia.color.RgbToLab),
    "rgb_to_yuv": of_kornia(kornia.color.RgbToYuv),
    "rgb_to_gray": of_kornia(kornia.color.RgbToGrayscale),
    "normalize": of_kornia(lambda: kornia.enhance.Normalize(torch.rand(3), torch.rand(3) + 1)),
    "resize": of_kornia(lambda: kornia.geometry.Resize((20, 12), antialias=True)),
    "rotate": of_kornia(lambda: kornia.geometry.Rotate(torch.tensor([30.0]))),
    "pyramid": of_kornia(kornia.geometry.PyrDown),
    "soft_argmax": of_kornia(kornia.geometry.SpatialSoftArgmax2d),
    "harris": of_kornia(lambda: kornia.feature.CornerHarris(0.04), 1),
    "hardnet": of_kornia(lambda: kornia.feature.HardNet(pretrained=False), 1, is_fixed=True),
    "sift": of_kornia(lambda: kornia.feature.SIFTDescriptor(32), 1, is_fixed=True),
    "ssim": Model(lambda: kornia.losses.SSIMLoss(5), image_pairs),
}


def graphs(*extras):
    """Features and edges, and then the `extras`. Every node has an edge."""

    def arguments(n):
        nodes = 6 * n
        ring = torch.stack([torch.arange(nodes), torch.arange(nodes).roll(1)])
        edges = torch.cat([ring, torch.randint(nodes, (2, 8 * n))], 1)
        named = {
            "features": torch.randn(edges.size(1), 3),
            "types": torch.randperm(edges.size(1)) % 2,
        }
        return torch.randn(nodes, 4), edges, *(named[each] for each in extras)

    return arguments


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = geometric.GraphConv(4, 8)

    def forward(self, x, edges, batch):
        x = self.layer(x, edges)
        return geometric.global_mean_pool(x, batch) + geometric.global_max_pool(x, batch)


TORCH_GEOMETRIC = {
    "gcn": Model(lambda: geometric.GCN(4, 8, 2), graphs()),
    "sage": Model(lambda: geometric.GraphSAGE(4, 8, 2, jk="cat"), graphs()),
    "gin": Model(lambda: geometric.GIN(4, 8, 2), graphs()),
    "gat": Model(lambda: geometric.GATConv(4, 8, heads=2), graphs()),
    "gat_v2": Model(lambda: geometric.GATv2Conv(4, 8, edge_dim=3), graphs("features")),
    "transformer": Model(lambda: geometric.TransformerConv(4, 8, heads=2), graphs()),
    "chebyshev": Model(lambda: geometric.ChebConv(4, 8, 3), graphs()),
    "edge": Model(lambda: geometric.EdgeConv(nn.Linear(8, 8)), graphs()),
    "gated": Model(lambda: geometric.GatedGraphConv(8, 2), graphs()),
    "appnp": Model(lambda: geometric.APPNP(3, 0.1), graphs()),
    "relational": Model(lambda: geometric.RGCNConv(4, 8, 2), graphs("types")),
    "pooled": Model(Pooled, lambda n: (*graphs()(n), torch.arange(6 * n) // 3)),
}

IRREPS = o3.Irreps("2x0e + 2x1o")


def rows(*widths):
    return lambda n: tuple(torch.randn(3 * n, width) for width in widths)


E3NN = {
    "linear": Model(lambda: o3.Linear(IRREPS, IRREPS), rows(8)),
    "tensor_product": Model(
        lambda: o3.FullyConnectedTensorProduct(IRREPS, IRREPS, IRREPS), rows(8, 8)
    ),
    "elementwise": Model(lambda: o3.ElementwiseTensorProduct(IRREPS, IRREPS), rows(8, 8)),
    "harmonics": Model(lambda: o3.SphericalHarmonics([0, 1, 2, 3], True), rows(3)),
    "norm": Model(lambda: o3.Norm(IRREPS), rows(8)),
    "gate": Model(
        lambda: e3nn.nn.Gate("2x0e", [torch.tanh], "2x0e", [torch.sigmoid], "2x1o"), rows(10)
    ),
    "batch_norm": Model(lambda: e3nn.nn.BatchNorm(IRREPS), rows(8)),
    "perceptron": Model(lambda: e3nn.nn.FullyConnectedNet([4, 8, 2], torch.tanh), rows(4)),
    "two_layers": Model(
        lambda: nn.Sequential(o3.Linear(IRREPS, "3x0e + 1o"), o3.Linear("3x0e + 1o", IRREPS)),
        rows(8),
    ),
}

SIZES = {
    "vocab_size": 50,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def pretrained_kind(name, **options):
    config = transformers.AutoConfig.for_model(name, **options)
    return transformers.AutoModel.from_config(config)


class HiddenStates(nn.Module):
    """Takes its arguments in the order of `names`."""

    def __init__(self, inner, names):
        super().__init__()
        self.inner, self.names = inner, names

    def forward(self, *args):
        return self.inner(**dict(zip(self.names, args))).last_hidden_state


class CachedStep(nn.Module):
    """One token of a decoder, with each layer's keys and values in and out."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, token, past):
        cache = transformers.DynamicCache(past)
        result = self.inner(token, past_key_values=cache, use_cache=True)
        return result.last_hidden_state, tuple((each.keys, each.values) for each in cache.layers)


def tokens(n):
    mask = torch.ones(n + 1, 5 * n, dtype=torch.long)
    mask[0, -2:] = 0
    return torch.randint(3, 50, mask.shape), mask


def of_transformers(name, arguments=tokens, names=("input_ids", "attention_mask"), **options):
    return Model(lambda: HiddenStates(pretrained_kind(name, **options), names), arguments)


def cached_step(name, heads, **options):
    def arguments(n):
        past = tuple(tuple(torch.randn(2, n, heads, 3 * n, 8)) for _ in range(2))
        return torch.randint(50, (n, 1)), past

    return Model(lambda: CachedStep(pretrained_kind(name, **SIZES, **options)), arguments)


TRANSFORMERS = {
    "bert": of_transformers("bert", **SIZES),
    "roberta": of_transformers("roberta", **SIZES),
    "deberta": of_transformers("deberta-v2", relative_attention=True, **SIZES),
    "gpt2": of_transformers("gpt2", **SIZES),
    "llama": of_transformers("llama", num_key_value_heads=1, **SIZES),
    "gpt2_step": cached_step("gpt2", 2),
    "llama_step": cached_step("llama", 1, num_key_value_heads=1),
    "longformer": of_transformers("longformer", attention_window=4, **SIZES),
    "t5": of_transformers(
        "t5",
        lambda n: (*tokens(n), tokens(n)[0][:, 1:]),
        ("input_ids", "attention_mask", "decoder_input_ids"),
        vocab_size=50,
        d_model=16,
        d_kv=8,
        d_ff=32,
        num_layers=1,
        num_heads=2,
    ),
    "vit": of_transformers("vit", images(is_fixed=True), ["pixel_values"], image_size=32, **SIZES),
    "wav2vec2": of_transformers(
        "wav2vec2",
        lambda n: (torch.randn(n, 200 * n),),
        ["input_values"],
        conv_dim=(8, 8),
        conv_stride=(5, 2),
        conv_kernel=(10, 3),
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        **SIZES,
    ),
}

vision = torchvision.models

TORCHVISION = {
    "shufflenet": Model(
        lambda: vision.ShuffleNetV2([1, 2, 1], [8, 8, 16, 16, 16], num_classes=5), images()
    ),
    "densenet": Model(lambda: vision.DenseNet(4, (2, 2), 8, num_classes=5), images()),
    "vit": Model(lambda: vision.VisionTransformer(32, 16, 2, 2, 16, 32), images(is_fixed=True)),
    "swin": Model(lambda: vision.SwinTransformer([4, 4], 8, [2, 1], [2, 2], [3, 3]), images()),
    "transforms": Model(
        lambda: nn.Sequential(
            torchvision.transforms.Resize([20]),
            torchvision.transforms.CenterCrop(16),
            torchvision.transforms.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.4]),
        ),
        images(),
    ),
}


def sounds(n):
    return (torch.randn(n, 800 * n),)


def frames(n):
    return torch.randn(2, 6 * n, 8), torch.tensor([6 * n, 4])


TORCHAUDIO = {
    "mfcc": Model(lambda: torchaudio.transforms.MFCC(n_mfcc=8, melkwargs={"n_mels": 16}), sounds),
    "resample": Model(lambda: torchaudio.transforms.Resample(16_000, 12_000), sounds),
    "conformer": Model(lambda: torchaudio.models.Conformer(8, 2, 16, 1, 3), frames),
    "tasnet": Model(
        lambda: torchaudio.models.ConvTasNet(2, 16, 8, 3, 8, 8, 2, 1),
        lambda n: (sounds(n)[0][:, None],),
    ),
}

PACKAGES = {
    "timm": TIMM,
    "kornia": KORNIA,
    "torch_geometric": TORCH_GEOMETRIC,
    "e3nn": E3NN,
    "transformers": TRANSFORMERS,
    "torchvision": TORCHVISION,
    "torchaudio": TORCHAUDIO,
}
MODELS = {f"{p}.{name}": each for p, models in PACKAGES.items() for name, each in models.items()}
