"""Skip-gram with negative sampling: words used in similar contexts get similar vectors."""

import itertools

import plait
from plait.nn import functional

TEXT = """\
cat chases mice
dog chases mice
cat likes naps
dog likes naps
baker sells bread
grocer sells bread
baker counts coins
grocer counts coins
rain soaks fields
hail soaks fields
rain follows thunder
hail follows thunder"""
WIDTH, STEPS = 8, 300

sentences = [line.split() for line in TEXT.splitlines()]
vocabulary = sorted(set(TEXT.split()))
pairs = plait.tensor(
    [
        [vocabulary.index(word) for word in pair]
        for sentence in sentences
        for pair in itertools.permutations(sentence, 2)
    ]
)

words = plait.placeholder("int64", [None], name="words")
neighbours = plait.placeholder("int64", [None], name="neighbours")
vectors = plait.get_variable("vectors", [len(vocabulary), WIDTH])
contexts = plait.get_variable("contexts", [len(vocabulary), WIDTH])
strangers = plait.random_uniform(plait.shape_of(words), 0, len(vocabulary) - 0.5).astype("int64")


def affinity(others: plait.Tensor) -> plait.Tensor:
    return plait.sum(plait.take(vectors, words) * plait.take(contexts, others), 1)


loss = plait.mean(
    functional.softplus(-affinity(neighbours)) + functional.softplus(affinity(strangers))
)
train = plait.optim.Adam(lr=0.03).minimize(loss)
unit = vectors / plait.sqrt(plait.sum(vectors**2, 1, keepdims=True))
# The nearest vector is the word's own, so take the second nearest.
closest = plait.topk(plait.take(unit, words) @ unit.T, 2).indices[:, 1]

with plait.Session() as session:
    session.run(plait.global_variables_initializer())
    for _ in range(STEPS):
        session.run(train, {words: pairs[:, 0], neighbours: pairs[:, 1]})
    for word in ("cat", "baker", "rain"):
        (found,) = session.run(closest, {words: [vocabulary.index(word)]})
        print(f"{word}: {vocabulary[found]}")
