"""Made-up sentences, and a plain reading of ARPA files to check the fast ones against."""

import random


def random_sentences(count, seed=0):
    generator = random.Random(seed)
    words, weights = [f"w{n}" for n in range(40)], [1 / (n + 1) ** 1.5 for n in range(40)]
    return [
        " ".join(generator.choices(words, weights, k=generator.randint(1, 9))) for _ in range(count)
    ]


def read_arpa(path):
    """Each n-gram's probability and backoff weight."""
    rows = (line.split("\t") for line in path.read_text(encoding="utf-8").split("\n"))
    return {
        tuple(row[1].split(" ")): (10 ** float(row[0]), 10 ** float([*row, 0][2]))
        for row in rows
        if len(row) > 1
    }


def probability(model, words):
    if words in model:
        return model[words][0]
    return model.get(words[:-1], (0, 1))[1] * probability(model, words[1:])
