"""An attention layer as ONNX decoders with different inputs, and in NumPy as their oracle."""

import numpy as np
import onnx
from onnx import numpy_helper

import plait
from onnx_graphs import floats

VOCABULARY, WIDTH, POSITIONS = 12, 8, 48
WEIGHTS = {
    "words": floats(VOCABULARY, WIDTH, seed=1),
    "places": floats(POSITIONS, WIDTH, seed=2) / 2,
    "to_query": floats(WIDTH, WIDTH, seed=3) / 4,
    "to_key": floats(WIDTH, WIDTH, seed=4) / 4,
    "to_value": floats(WIDTH, WIDTH, seed=5) / 2,
    "to_logits": floats(WIDTH, VOCABULARY, seed=6) / 2,
}


def softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


def next_logits(text):
    w = {name: np.float64(x) for name, x in WEIGHTS.items()}
    x = w["words"][text] + w["places"][: len(text)]
    attended = softmax(x @ w["to_key"] @ (x[-1] @ w["to_query"])) @ x @ w["to_value"]
    return np.tanh(x[-1] + attended) @ w["to_logits"]


def parsed(inputs, outputs, body, weights=None):
    """A Model from ONNX's text format."""
    header = '<ir_version: 10, opset_import: ["": 21]>'
    proto = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")
    proto.graph.initializer.extend(
        numpy_helper.from_array(value, name) for name, value in (weights or {}).items()
    )
    return plait.load(proto.SerializeToString())


def decoder(cache=True, mask=True, positions=True):
    """Without the input "position_ids", a token's position counts the padding before it."""
    inputs = ["int64[batch, new] input_ids"]
    outputs = [f"float[batch, new, {VOCABULARY}] logits"]
    body = """
        zero = Constant<value_int = 0>()  one = Constant<value_int = 1>()
        second = Constant<value_ints = [1]>()  middle = Constant<value_ints = [1, 2]>()
        hidden = Constant<value_float = -1e9>()
        sizes = Shape(input_ids)  new = Gather(sizes, one)
    """
    if cache:
        for part in ("key", "value"):
            inputs.append(f'float[batch, 1, past, {WIDTH}] "past_key_values.0.{part}"')
            outputs.append(f'float[batch, 1, total, {WIDTH}] "present.0.{part}"')
        body += 'pasts = Shape<start = 1>("past_key_values.0.key")  past = Gather(pasts, one)\n'
    else:
        body += "past = Identity(zero)\n"
    inputs += ["int64[batch, total] attention_mask"] * mask
    inputs += ["int64[batch, new] position_ids"] * positions
    body += f"""
        total = Add(past, new)  queries = Range(past, total, one)  keys = Range(zero, total, one)
        word = Gather(words, input_ids)
        place = Gather(places, {"position_ids" if positions else "queries"})
        embedded = Add(word, place)  x = Unsqueeze(embedded, second)
        query = MatMul(x, to_query)  key = MatMul(x, to_key)  value = MatMul(x, to_value)
        column = Unsqueeze(queries, second)  causal = LessOrEqual(keys, column)
    """
    for part in ("key", "value"):
        whole = f'Concat<axis = 2>("past_key_values.0.{part}", ' if cache else "Identity("
        body += f'"present.0.{part}" = {whole}{part})\n'
    if mask:
        body += """
            flags = Cast<to = 9>(attention_mask)  real = Unsqueeze(flags, middle)
            visible = And(causal, real)
        """
    body += f"""
        turned = Transpose<perm = [0, 1, 3, 2]>("present.0.key")  scores = MatMul(query, turned)
        masked = Where({"visible" if mask else "causal"}, scores, hidden)  shares = Softmax(masked)
        attended = MatMul(shares, "present.0.value")  sum = Add(x, attended)  y = Tanh(sum)
        rows = Squeeze(y, second)  logits = MatMul(rows, to_logits)
    """
    return parsed(", ".join(inputs), ", ".join(outputs), body, WEIGHTS)


def counter():
    """A decoder whose likeliest token is the number of tokens that the call was given."""
    return parsed(
        "int64[batch, new] input_ids, int64[batch, past] past_0",
        "float[batch, new, 32] logits, int64[batch, total] present_0",
        """
        present_0 = Concat<axis = 1>(past_0, input_ids)
        sizes = Shape(input_ids)  new = Shape<start = 1>(input_ids)  counts = Expand(new, sizes)
        logits = Gather(identity, counts)
        """,
        {"identity": np.eye(32, dtype=np.float32)},
    )
