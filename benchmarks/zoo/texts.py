"""Text tasks, from WordNet's definitions and the `fortunes` collection, and ways to spoil text."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from benchmarks.zoo.task import Task, graded, split

WORDNET = Path("/usr/share/wordnet")
FORTUNES = Path("/usr/share/games/fortunes")
TOPICS = [
    "art",
    "computers",
    "definitions",
    "knghtbrd",
    "men-women",
    "politics",
    "science",
    "songs-poems",
    "startrek",
    "zippy",
]
MISREAD = str.maketrans("oleasb", "01cozh")
SIGNATURE = "sent from my phone please excuse any errors thanks and best regards"


def _each_text(change):
    def shift(texts, rng, level):
        changed = [" ".join(change(text.split(), rng, level)) or "." for text in texts]
        return np.array(changed, object)

    return shift


def _some_words(change):
    return _each_text(
        lambda words, rng, share: [change(w, rng) if rng.random() < share else w for w in words]
    )


def _typo(word, rng):
    at = rng.integers(len(word))
    return word[:at] + ascii_lowercase[rng.integers(26)] + word[at + rng.integers(2) :]


def _blend(texts, rng, words):
    """Put a few words of another text in front."""
    others = texts[rng.permutation(len(texts))]
    pairs = zip(others, texts, strict=True)
    return np.array([" ".join([*other.split()[-words:], text]) for other, text in pairs], object)


SHIFTS = {
    **graded("typos", _some_words(_typo), 0.12, 0.3, 0.6),
    **graded("drop", _some_words(lambda word, _: ""), 0.2, 0.5),
    **graded("truncate", _each_text(lambda words, _, most: words[:most]), 6, 3),
    **graded("behead", _each_text(lambda words, _, lost: words[lost:]), 2),
    **graded("shuffle", _each_text(lambda words, rng, _: rng.permutation(words)), 1),
    **graded("blend", _blend, 2, 5),
    **graded("vowels", _some_words(lambda word, _: re.sub(r"\B[aeiou]", "", word)), 0.4),
}
UNSEEN = {
    **graded("misread", _some_words(lambda word, _: word.translate(MISREAD)), 0.2, 0.5),
    **graded("signature", _each_text(lambda words, _, n: words + SIGNATURE.split()[:n]), 4, 12),
    **graded("clip", _some_words(lambda word, _: word[:4]), 0.5),
}


def _task(texts: list[str], names: list[str], reference: int, pool: int) -> Task:
    plain = [" ".join(re.findall(r"[a-z0-9']+", text.lower())[:30]) or "." for text in texts]
    labels = np.unique(names, return_inverse=True)[1]
    return Task(*split(np.array(plain, object), labels, reference, pool), SHIFTS, UNSEEN)


def _synsets(part: str) -> dict[str, tuple[str, str | None, str]]:
    """The lexicographer's file, the hypernym and the definition of each synset."""
    found = {}
    for line in (WORDNET / f"data.{part}").read_text().splitlines():
        if not line.startswith(" "):
            head, gloss = line.split(" | ", 1)
            offset, file, _ = head.split(" ", 2)
            parent = re.search(r" @i? (\d{8})", head)
            found[offset] = (file, parent and parent[1], gloss.split(";")[0])
    return found


@cache
def nouns() -> Task:
    """Which of WordNet's 26 noun files does this definition belong to?"""
    files, _, glosses = zip(*_synsets("noun").values(), strict=True)
    return _task(glosses, files, reference=2000, pool=8000)


@cache
def verbs() -> Task:
    files, _, glosses = zip(*_synsets("verb").values(), strict=True)
    return _task(glosses, files, reference=1500, pool=4000)


@cache
def kinds() -> Task:
    """The 120 commonest grandparents among nouns, with at most 140 definitions of each."""
    synsets = _synsets("noun")
    pairs = [(synsets[up][1], gloss) for _, up, gloss in synsets.values() if up and synsets[up][1]]
    room = {name: 140 for name, _ in Counter(name for name, _ in pairs).most_common(120)}
    kept = []
    for row in np.random.default_rng(0).permutation(len(pairs)):
        if room.get(pairs[row][0], 0) > 0:
            room[pairs[row][0]] -= 1
            kept.append(pairs[row])
    names, glosses = zip(*kept, strict=True)
    return _task(glosses, names, reference=2000, pool=4000)


@cache
def fortunes() -> Task:
    pairs = [
        (text, topic) for topic in TOPICS for text in (FORTUNES / topic).read_text().split("\n%\n")
    ]
    return _task(*zip(*pairs, strict=True), reference=1000, pool=2000)


def _nouns_in(files: str, pool: int) -> Task:
    pairs = [(gloss, file) for file, _, gloss in _synsets("noun").values() if file in files.split()]
    return _task(*zip(*pairs, strict=True), reference=2000, pool=pool)


@cache
def living() -> Task:
    """Two classes: does this define an animal or a plant?"""
    return _nouns_in("05 20", pool=6000)


@cache
def deeds() -> Task:
    """Two classes: an act, or a communication?"""
    return _nouns_in("04 10", pool=5000)


@cache
def notions() -> Task:
    """Eight abstract kinds of noun, which are hard to tell apart."""
    return _nouns_in("04 07 09 10 11 14 22 26", pool=4000)
