"""The zoo. `LEFT_OUT` holds the test models, on which no constant is fitted."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.zoo import images, texts
from benchmarks.zoo import networks as net
from benchmarks.zoo.task import Task


@dataclass(frozen=True)
class Recipe:
    """`tail` is the rarest class's share of the commonest one's rows, once the rest are cut."""

    task: Callable[[], Task]
    encode: Callable
    body: Callable
    rows: int
    epochs: int
    rate: float = 3e-3
    decay: float = 0.0
    smoothing: float = 0.0
    tail: float = 1.0
    augment: bool = False


DESIGN = {
    "fashion-cnn": Recipe(images.fashion, net.pixels, net.cnn, 15000, 6),
    "fashion-cnn-tail": Recipe(
        images.fashion, net.pixels, net.cnn, 20000, 16, 3e-3, 2e-3, tail=0.02
    ),
    "fashion-cnn-smooth": Recipe(
        images.fashion, net.pixels, net.plain_cnn, 15000, 6, smoothing=0.2
    ),
    "fashion-cnn-moved": Recipe(images.fashion, net.pixels, net.cnn, 20000, 5, augment=True),
    "fashion-mlp": Recipe(images.fashion, net.pixels, net.mlp, 5000, 60),
    "fashion-linear": Recipe(images.fashion, net.pixels, net.flat, 20000, 5, decay=1e-2),
    "shirts-cnn": Recipe(images.shirts, net.pixels, net.cnn, 6000, 10),
    "outfits-cnn": Recipe(images.outfits, net.pixels, net.cnn, 25000, 5),
    "outfits-mlp-smooth": Recipe(images.outfits, net.pixels, net.mlp, 30000, 10, smoothing=0.1),
    "nouns-words": Recipe(texts.nouns, net.words, net.bag, 50000, 3, 1e-2),
    "nouns-letters": Recipe(texts.nouns, net.letters, net.deep_bag, 30000, 4),
    "kinds-letters": Recipe(texts.kinds, net.letters, net.bag, 10000, 10, 1e-2, smoothing=0.1),
    "kinds-minilm": Recipe(texts.kinds, net.minilm, net.flat, 5000, 20, decay=2e-3),
    "kinds-minilm-tail": Recipe(texts.kinds, net.minilm, net.mlp, 5000, 80, 3e-3, 2e-3, tail=0.1),
    "deeds-words": Recipe(texts.deeds, net.words, net.bag, 4000, 8, 1e-2),
    "deeds-letters": Recipe(texts.deeds, net.letters, net.deep_bag, 2000, 10),
    "notions-words": Recipe(texts.notions, net.words, net.bag, 5000, 6, 1e-2),
    "notions-letters": Recipe(texts.notions, net.letters, net.deep_bag, 3000, 10),
    "notions-minilm": Recipe(texts.notions, net.minilm, net.mlp, 2000, 25),
    "notions-minilm-smooth": Recipe(texts.notions, net.minilm, net.flat, 4000, 15, smoothing=0.1),
}
LEFT_OUT = {
    "fashion-resnet": Recipe(images.fashion, net.pixels, net.resnet, 15000, 6, augment=True),
    "fashion-transformer": Recipe(images.fashion, net.pixels, net.Transformer, 12000, 7),
    "digits-cnn": Recipe(images.digits, net.pixels, net.plain_cnn, 2000, 25),
    "digits-mlp-smooth": Recipe(images.digits, net.pixels, net.mlp, 2000, 25, smoothing=0.15),
    "numbers-cnn-tail": Recipe(
        images.numbers, net.pixels, net.cnn, 25000, 10, 3e-3, 1e-3, tail=0.05
    ),
    "fortunes-letters": Recipe(texts.fortunes, net.letters, net.deep_bag, 4000, 10),
    "living-words": Recipe(texts.living, net.words, net.bag, 4000, 8, 1e-2),
    "verbs-minilm": Recipe(texts.verbs, net.minilm, net.mlp, 5000, 15),
    "verbs-minilm-smooth": Recipe(texts.verbs, net.minilm, net.flat, 5000, 15, smoothing=0.2),
}
