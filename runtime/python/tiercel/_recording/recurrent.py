"""nn.LSTM and its kin as loops in the text form. The engine's own ops unroll them, and so compile each length anew."""

import functools

_CELLS = {
    "lstm": """i, f, g, o = (linear(h, {hidden}) + gates[t]).chunk(4, 1)
c = sigmoid(f) * c + sigmoid(i) * tanh(g)
h = sigmoid(o) * tanh(c)""",
    "gru": """r, z, n = gates[t].chunk(3, 1)
own_r, own_z, own_n = linear(h, {hidden}).chunk(3, 1)
n = tanh(n + own_n * sigmoid(own_r + r))
h = (h - n) * sigmoid(own_z + z) + n""",
    "rnn_tanh": "h = tanh(linear(h, {hidden}) + gates[t])",
    "rnn_relu": "h = relu(linear(h, {hidden}) + gates[t])",
}


def _direction(kind: str, number: int, first: int, count: int, has_biases: bool, is_reversed: bool) -> list[str]:
    def weights(place: int) -> str:
        return ", ".join(f"weights[{first + place + extra}]" for extra in ((0, 2) if has_biases else (0,)))

    step = _CELLS[kind].format(hidden=weights(1)).splitlines()
    projection = [f"h = linear(h, weights[{first + count - 1}])"] if count % 2 else []
    return [
        f"gates = linear(x, {weights(0)})",
        *([f"h = states[0][{number}]", f"c = states[1][{number}]"] if kind == "lstm" else [f"h = states[{number}]"]),
        f"y{number} = x.new_zeros([len(x), h.shape[0], h.shape[1]])",
        f"for t in range({'len(x) - 1, -1, -1' if is_reversed else 'len(x)'}):",
        *(f"    {line}" for line in (*step, *projection, f"y{number}[t] = h")),
        f"h{number} = h",
        *([f"c{number} = c"] if kind == "lstm" else []),
    ]


@functools.cache
def source_of_recurrent(
    kind: str, weights: int, has_biases: bool, layers: int, both_ways: bool, batch_first: bool
) -> str:
    """A function of the input, the first states and the list of weights."""
    ways = 2 if both_ways else 1
    count, turned = weights // (layers * ways), ".transpose(0, 1)" if batch_first else ""
    lines = [f"x = x{turned}"]
    for first in range(0, layers * ways, ways):
        for number in range(first, first + ways):
            lines += _direction(kind, number, number * count, count, has_biases, is_reversed=number > first)
        lines.append(f"x = cat([y{first}, y{first + 1}], 2)" if both_ways else f"x = y{first}")
    finals = [
        f"stack([{', '.join(f'{state}{number}' for number in range(layers * ways))}])"
        for state in ("hc" if kind == "lstm" else "h")
    ]
    lines.append(f"return x{turned}, {', '.join(finals)}")
    return "\n    ".join([f"def {kind}_layers(x, states, weights):", *lines]) + "\n"
