"""Encoders, which turn inputs into tensors, and the bodies that turn those into features."""

import zlib
from functools import cache

import numpy as np
import torch
from torch import nn

BUCKETS = 1 << 15
FEATURES = 64
MINILM = "Xenova/all-MiniLM-L6-v2"


def pixels(images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(images)[:, None]


def _hashed(pieces: list[list[str]], most: int) -> torch.Tensor:
    ids = np.zeros((len(pieces), most), np.int64)
    for row, tokens in zip(ids, pieces, strict=True):
        kept = [zlib.crc32(token.encode()) % (BUCKETS - 1) + 1 for token in tokens[:most]]
        row[: len(kept)] = kept
    return torch.from_numpy(ids)


def words(texts: np.ndarray) -> torch.Tensor:
    return _hashed([text.split() for text in texts], 32)


def letters(texts: np.ndarray) -> torch.Tensor:
    """Runs of four characters."""
    return _hashed([[f" {text} "[at : at + 4] for at in range(len(text))] for text in texts], 128)


@cache
def _minilm():
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession, SessionOptions
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_truncation(32)
    tokenizer.enable_padding()
    options = SessionOptions()
    options.intra_op_num_threads = 1
    session = InferenceSession(hf_hub_download(MINILM, "onnx/model.onnx"), options)
    return tokenizer, session, {}


def minilm(texts: np.ndarray) -> torch.Tensor:
    """Frozen sentence embeddings, remembered so that several heads share the work."""
    tokenizer, session, known = _minilm()
    new = sorted(set(texts) - known.keys(), key=lambda text: (len(text), text))
    for start in range(0, len(new), 32):
        batch = new[start : start + 32]
        encoded = tokenizer.encode_batch(batch)
        ids = np.array([each.ids for each in encoded], np.int64)
        mask = np.array([each.attention_mask for each in encoded], np.int64)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        pooled = (session.run(None, feed)[0] * mask[:, :, None]).sum(axis=1, dtype=np.float32)
        known.update(zip(batch, pooled / np.linalg.norm(pooled, axis=1)[:, None], strict=True))
    return 10 * torch.from_numpy(np.stack([known[text] for text in texts]))


def flat() -> nn.Module:
    return nn.Flatten()


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.LazyLinear(256), nn.ReLU(), nn.Linear(256, FEATURES), nn.ReLU()
    )


def _block(width: int, norm: bool, stride: int = 1) -> list[nn.Module]:
    convolution = nn.LazyConv2d(width, 3, stride, padding=1)
    return [convolution, nn.BatchNorm2d(width) if norm else nn.Identity(), nn.ReLU()]


def cnn(norm: bool = True) -> nn.Module:
    layers = [*_block(16, norm, 2), *_block(32, norm), nn.MaxPool2d(2), *_block(32, norm, 2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(FEATURES), nn.ReLU())


def plain_cnn() -> nn.Module:
    return cnn(norm=False)


class _Residual(nn.Sequential):
    def forward(self, inputs):
        return inputs + super().forward(inputs)


def resnet() -> nn.Module:
    stem = [*_block(16, True, 2), *_block(32, True, 2)]
    tail = [*_block(FEATURES, True, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*stem, _Residual(*_block(32, True), *_block(32, True)), *tail)


class Transformer(nn.Module):
    """Two layers over sixteen patches."""

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(1, 48, 7, 7)
        self.places = nn.Parameter(0.1 * torch.randn(16, 48))
        layer = nn.TransformerEncoderLayer(48, 4, 96, 0.0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, nn.LayerNorm(48), False)

    def forward(self, images):
        return self.layers(self.patches(images).flatten(2).mT + self.places).mean(dim=1)


def bag() -> nn.Module:
    table = nn.EmbeddingBag(BUCKETS, 32, padding_idx=0)
    nn.init.normal_(table.weight, std=0.05)
    return table


def deep_bag() -> nn.Module:
    return nn.Sequential(bag(), nn.LayerNorm(32), nn.Linear(32, FEATURES), nn.ReLU())
