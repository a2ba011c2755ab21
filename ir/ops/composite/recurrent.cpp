// Recurrent layers, unrolled over their sequence.
#include <algorithm>

#include "ir/builder/refusals.h"
#include "ir/ops/composite/terms.h"

namespace tiercel {
namespace {

// The hidden state, and for an LSTM, the cell's too.
using States = Arg::List;
// From the input's and the hidden state's contributions to the gates.
using Cell = std::function<States(Builder& b, const Arg& from_input, const Arg& from_hidden, const States& before)>;

Arg::List gates_of(Builder& b, const Arg& all, int count) {
  const TensorRef& x = all.tensor();
  if (x.rank() == 0 || x.sizes.back() % count != 0) fail("the weights do not hold {} gates", count);
  const Sym width = x.sizes.back() / count;
  Arg::List gates;
  for (int gate = 0; gate < count; ++gate) gates.emplace_back(narrow(b, x, x.rank() - 1, width * gate, width));
  return gates;
}

States lstm_cell(Builder& b, const Arg& from_input, const Arg& from_hidden, const States& before) {
  if (before.size() != 2) fail("an LSTM has two states, but got {}", before.size());
  const Arg::List gates = gates_of(b, plus(b, from_hidden, from_input), 4);
  const auto open = [&](int gate) { return aten(b, "sigmoid", {gates[gate]}); };
  const Arg cell = plus(b, times(b, open(1), before[1]), times(b, open(0), aten(b, "tanh", {gates[2]})));
  return {times(b, open(3), aten(b, "tanh", {cell})), cell};
}

States gru_cell(Builder& b, const Arg& from_input, const Arg& from_hidden, const States& before) {
  const Arg::List x = gates_of(b, from_input, 3), h = gates_of(b, from_hidden, 3);
  const auto open = [&](int gate) { return aten(b, "sigmoid", {plus(b, h[gate], x[gate])}); };
  const Arg fresh = aten(b, "tanh", {plus(b, x[2], times(b, h[2], open(0)))});
  return {plus(b, times(b, minus(b, before[0], fresh), open(1)), fresh)};
}

Cell plain_cell(std::string_view activation) {
  return [activation](Builder& b, const Arg& from_input, const Arg& from_hidden, const States&) -> States {
    return {aten(b, activation, {plus(b, from_hidden, from_input)})};
  };
}

States states_in(const Arg& hx) { return hx.is_list() ? hx.list() : States{hx}; }

struct Weights {
  Arg input, hidden, input_bias, hidden_bias, projection;
};

// Returns the hidden state after each step, and leaves the last states in `states`.
Arg run_direction(Builder& b, const Cell& cell, const Arg& sequence, const Weights& weights, bool is_reversed,
                  States& states) {
  const TensorRef from_inputs = aten(b, "linear", {sequence, weights.input, weights.input_bias}).tensor();
  Arg::List hidden(checked_pieces(from_inputs.sizes[0].pin()));
  for (int64_t turn = 0; turn < std::ssize(hidden); ++turn) {
    const int64_t step = is_reversed ? std::ssize(hidden) - 1 - turn : turn;
    states = cell(b, select(b, from_inputs, 0, step),
                  aten(b, "linear", {states[0], weights.hidden, weights.hidden_bias}), states);
    if (!weights.projection.is_none()) states[0] = aten(b, "linear", {states[0], weights.projection});
    hidden[step] = states[0];
  }
  return aten(b, "stack", {hidden});
}

Arg run_layers(Builder& b, const Cell& cell, const Args& a) {
  if (a["train"].flag() && b.holds(ne(cast(a["dropout"].number(), DType::Float64), 0)))
    throw Unsupported("in training mode, dropout draws random numbers");
  const int directions = a["bidirectional"].flag() ? 2 : 1;
  const int64_t count = (a["num_layers"].sym() * directions).pin();
  const Arg::List& params = a["params"].list();
  const States initial = states_in(a["hx"]);
  const int64_t needed = a["has_biases"].flag() ? 4 : 2;
  const int64_t each = count > 0 ? std::ssize(params) / count : 0;
  const auto fits = [&](const Arg& state) { return state.tensor().rank() == 3 && state.tensor().sizes[0] == count; };
  if (a.self().rank() != 3 || each < needed || initial.empty() || !std::ranges::all_of(initial, fits))
    fail("the input, the states and the weights do not suit {} layers", a["num_layers"].integer());

  const auto in_time_order = [&](const Arg& x) { return a["batch_first"].flag() ? transpose(b, x.tensor(), 0, 1) : x; };
  Arg sequence = in_time_order(a.at(0));
  std::vector<Arg::List> finals(initial.size());
  Arg::List passes;
  for (int64_t pass = 0; pass < count; ++pass) {
    const auto param = [&](int64_t place, bool exists) { return exists ? params[pass * each + place] : Arg(); };
    const Weights weights{param(0, true), param(1, true), param(2, needed == 4), param(3, needed == 4),
                          param(needed, each > needed)};
    States states;
    for (const Arg& all : initial) states.emplace_back(select(b, all.tensor(), 0, pass));
    passes.push_back(run_direction(b, cell, sequence, weights, pass % directions == 1, states));
    for (size_t i = 0; i < finals.size(); ++i) finals[i].push_back(states.at(i));
    if (std::ssize(passes) < directions) continue;
    sequence = directions == 1 ? passes.front() : aten(b, "cat", {passes, whole(2)});
    passes.clear();
  }
  Arg::List results = {in_time_order(sequence)};
  for (const Arg::List& states : finals) results.push_back(aten(b, "stack", {states}));
  return results;
}

}  // namespace

void define_recurrent_ops(OpTable& table) {
  for (const auto& [name, cell] :
       std::initializer_list<std::pair<std::string_view, Cell>>{{"lstm", lstm_cell},
                                                                {"gru", gru_cell},
                                                                {"rnn_tanh", plain_cell("tanh")},
                                                                {"rnn_relu", plain_cell("relu")}}) {
    const std::string_view state = name == "lstm" ? "Tensor[]" : "Tensor";
    table.define(fmt::format("{}.input(Tensor input, {} hx, Tensor[] params, bool has_biases, int num_layers, "
                             "float dropout, bool train, bool bidirectional, bool batch_first)",
                             name, state),
                 [cell](Builder& b, const Args& a) { return run_layers(b, cell, a); });
    table.define(
        fmt::format("{}_cell(Tensor input, {} hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None)",
                    name, state),
        [cell](Builder& b, const Args& a) {
          const States before = states_in(a["hx"]);
          if (before.empty()) fail("there is no hidden state");
          const States after = cell(b, aten(b, "linear", {a.at(0), a["w_ih"], a["b_ih"]}),
                                    aten(b, "linear", {before[0], a["w_hh"], a["b_hh"]}), before);
          return a["hx"].is_list() ? after : after.front();
        });
  }
}

}  // namespace tiercel
