"""An RNN, unrolled in the graph, learns to repeat the bit that it saw three steps ago."""

import plait
from plait.nn import functional

LENGTH, DELAY, WIDTH, STEPS = 12, 3, 16, 400


def dense(name: str, x: plait.Tensor, width: int) -> plait.Tensor:
    """Every step reuses the variables that the first step created."""
    with plait.variable_scope(name, reuse=plait.AUTO_REUSE):
        weights = plait.get_variable("weights", [x.shape[1], width])
        return x @ weights + plait.get_variable("bias", [width], initializer=0.0)


bits = plait.placeholder("int64", [None, LENGTH], name="bits")
state = plait.broadcast_to(0.0, [plait.shape_of(bits)[0], WIDTH])
outputs = []
for time in range(LENGTH):
    seen = bits[:, time : time + 1].astype("float32")
    state = plait.tanh(dense("cell", plait.concat([seen, state], 1), WIDTH))
    outputs.append(dense("head", state, 2))
logits = plait.stack(outputs[DELAY:], 2)
targets = bits[:, :-DELAY]
train = plait.optim.Adam(lr=0.02).minimize(functional.cross_entropy(logits, targets))
accuracy = plait.mean(logits.argmax(1) == targets)

with plait.Session() as session:
    session.run(plait.global_variables_initializer())
    for _ in range(STEPS):
        session.run(train, {bits: plait.randint(0, 2, (32, LENGTH))})
    print(f"accuracy: {session.run(accuracy, {bits: plait.randint(0, 2, (500, LENGTH))}):.2%}")
