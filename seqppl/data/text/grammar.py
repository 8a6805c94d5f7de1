"""Tagged sentences from a little grammar, for examples that need no download."""

import numpy as np

from seqppl.arguments import require_whole

# Each row is a man and a woman of one station, and what such people do and own.
_PEOPLE = (
    ("king", "queen", "royal", "rules", "castle"),
    ("prince", "princess", "noble", "rides", "horse"),
    ("boy", "girl", "young", "plays", "toy"),
    ("father", "mother", "kind", "cooks", "meal"),
    ("actor", "actress", "famous", "acts", "play"),
    ("man", "woman", "tall", "works", "garden"),
)
_ANIMALS = ("dog", "cat", "fox", "duck", "bear", "fly")
_FOODS = ("bread", "fish", "cheese", "rice", "fruit", "cake")
# Many words have two tags, so that only their neighbours can tell which is meant.
_THINGS = ("watch", "book", "light", "walk", "train", "plays", "works", "rules", "visits", "paints", "rides")
_PLAIN_VERBS = ("watch", "book", "light", "walk", "train", "play", "fish", "duck", "bear", "fly", "garden")
_VERBS = ("sees", "likes", "finds", "visits", "paints")
_ADJECTIVES = ("old", "small", "light", "fast", "green")
_SYLLABLES = ("ba", "den", "fi", "gor", "ka", "lu", "mi", "nor", "pe", "ro", "sa", "tin", "ve", "wil", "zo")


def simulate_sentences(count: int = 500, *, seed: int = 0) -> list[list[tuple[str, str]]]:
    """Simulated sentences of (word, tag) pairs, with ambiguous words, rare invented words, and a few analogies.

    Example:
        >>> from seqppl.tagging import simulate_sentences
        >>> len(simulate_sentences(3))
        3
    """
    require_whole("count", count, minimum=1)
    rng = np.random.default_rng(seed)

    def one(tag: str, *words: str) -> list[tuple[str, str]]:
        return [(words[rng.integers(len(words))], tag)]

    def maybe(chance: float, phrase: list[tuple[str, str]]) -> list[tuple[str, str]]:
        return phrase if rng.random() < chance else []

    def invented(ending: str = "") -> str:
        return "".join(_SYLLABLES[k] for k in rng.integers(len(_SYLLABLES), size=3)) + ending

    def thing(*nouns: str) -> list[tuple[str, str]]:
        adjective = maybe(0.35, one("ADJ", *_ADJECTIVES, invented("ish")))
        return maybe(0.85, one("DET", "the", "a", "that")) + adjective + one("NOUN", *nouns)

    def about_a_person() -> list[tuple[str, str]]:
        (*pair, adjective, verb, possession), sex = _PEOPLE[rng.integers(len(_PEOPLE))], rng.integers(2)
        subject = one("DET", "the") + maybe(0.6, one("ADJ", adjective)) + one("NOUN", pair[sex])
        if rng.random() < 0.5:
            return subject + one("VERB", verb) + one("ADP", "by", "for") + one("PRON", ("himself", "herself")[sex])
        return subject + one("VERB", *_VERBS) + one("DET", ("his", "her")[sex]) + one("NOUN", possession)

    def about_an_animal() -> list[tuple[str, str]]:
        return thing(*_ANIMALS) + one("VERB", "eats", "smells", "steals") + thing(*_FOODS)

    def about_anyone() -> list[tuple[str, str]]:
        if rng.random() < 0.5:
            opening = one("PRON", "we", "they") + maybe(0.4, one("AUX", "can", "will")) + one("VERB", *_PLAIN_VERBS)
        else:
            subject = one("PROPN", invented().title()) if rng.random() < 0.5 else thing(*_THINGS)
            opening = subject + one("VERB", *_VERBS, invented("s"))
        target = one("PRON", "her", "that") if rng.random() < 0.25 else thing(*_THINGS, invented("s"), invented())
        place = maybe(0.3, one("ADP", "by", "near", "like") + thing(*_THINGS))
        return opening + target + place + maybe(0.3, one("ADV", "fast", "often", invented("ly")))

    kinds = (about_a_person, about_a_person, about_an_animal, about_anyone, about_anyone)
    return [kinds[rng.integers(len(kinds))]() for _ in range(count)]
