// Writes each product and convolution as a Contraction, with the Map that follows it if that can be its epilogue.
#include "jit/loops/matching.h"

#include <algorithm>

#include "ir/ops/shapes.h"
#include "ir/trace/quantized.h"
#include "jit/passes/writes.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;

// Loads are not yet addressed. `result` is the index of the node's element.
struct Draft {
  Contraction contraction;
  Index result;
};

Draft draft_product(const TraceNode& node) {
  const int row = static_cast<int>(node.sizes.size()) - 2;
  const int column = row + 1;
  const Contraction c{.batch = axes_of(node.sizes, 0, row),
                      .row = Axis{row, node.sizes[row]},
                      .column = Axis{column, node.sizes[column]},
                      .depth = Axis{column + 1, node.windows[0].sizes[column]},
                      .taps = Axis{column + 2, 1}};
  Draft draft{c, loop_vars(node.sizes)};
  draft.contraction.left = element_of(node.windows[0], with(draft.result, column, var_of(c.depth)));
  draft.contraction.right = node.calls<routine::DecodedMatMul>()
                                ? at_index({var_of(c.depth), draft.result[column]})(node.body)
                                : element_of(node.windows[1], with(draft.result, row, var_of(c.depth)));
  return draft;
}

Draft draft_quantized(const TraceNode& node) {
  using namespace quantized;
  const Sizes& format = node.windows[kCodes].sizes;
  Contraction c{.batch = axes_of(node.sizes, 0, 1),
                .row = Axis{1, node.sizes[1]},
                .column = Axis{2, node.sizes[2]},
                .depth = Axis{3, format[2]},
                .taps = Axis{4, kGroup}};
  const Index result = loop_vars(node.sizes);
  const auto read = [&](quantized::Operand operand, const Index& index) {
    return element_of(node.windows[operand], index);
  };
  const Sym expert = node.windows.size() > kExperts ? as_index(read(kExperts, {result[0]}), format[0]) : 0;
  const Index of_row = {result[0], result[1], var_of(c.depth)};
  const Index of_channel = {expert, result[2] / kPanel, var_of(c.depth), result[2] % kPanel};
  const int64_t bits = format[3].hint();
  c.left = read(kLevels, concatenated(of_row, {var_of(c.taps)}));
  c.right = read(kCodes, inserted(of_channel, 3, var_of(c.taps) / (kGroup / bits)));
  c.quantization = {static_cast<int>(bits), read(kSteps, of_row), read(kTotals, of_row), read(kScales, of_channel)};
  return {std::move(c), result};
}

Draft draft_depthwise(const TraceNode& node) {
  const int rank = static_cast<int>(node.sizes.size());
  const Sizes filter = subrange(node.windows[1].sizes, 2, rank);
  const int batch = std::max(rank - 2, 2);
  Contraction c{.batch = axes_of(node.sizes, 0, batch),
                .row = rank == 3 ? Axis{rank + 2, 1} : Axis{batch, node.sizes[batch]},
                .column = Axis{rank - 1, node.sizes.back()},
                .depth = Axis{rank, 1},
                .taps = Axis{rank + 1, product(filter)},
                .is_depthwise = true};
  const Index result = loop_vars(node.sizes);
  const Index tap = unflatten(var_of(c.taps), filter);
  c.left = element_of(node.windows[1], concatenated({result[1], 0}, tap));
  c.right = convolved_element(node, result, 0, tap);
  return {std::move(c), result};
}

// The dimensions before the last two are part of the batch.
Contraction::Strips strips_of(const TraceNode& node, const Contraction& c, const Index& result) {
  const routine::Convolution& how = sliding_of(node);
  const int rank = static_cast<int>(node.sizes.size()), layers = std::max(rank - 4, 0);
  const Sizes &filter = node.windows[1].sizes, &image = node.windows[0].sizes;
  const bool has_lines = rank > 3;
  const Sizes outer = subrange(filter, 2, 2 + layers);
  Contraction::Strips strips{.layer = Axis{c.taps.id + 1, product(outer)},
                             .line = Axis{c.taps.id + 2, has_lines ? image[rank - 2] + 2 * how.padding[layers] : 1},
                             .place = Axis{c.taps.id + 3, image.back() + 2 * how.padding.back()},
                             .lines = has_lines ? node.sizes[rank - 2] : 1,
                             .places = node.sizes.back(),
                             .taps = {has_lines ? filter[rank - 2].constant_term() : 1, filter.back().constant_term()},
                             .dilation = {how.dilation[layers], how.dilation.back()},
                             .padding = how.padding.back(),
                             .end_layer = product(outer)};
  if (layers == 1 && how.padding.front() > 0) {
    const Sym start = result[2] * how.stride.front() - how.padding.front();
    strips.first_layer = min(max(ceil_div(-start, how.dilation.front()), 0), outer.front() - 1);
    strips.end_layer =
        max(min(ceil_div(image[2] - start, how.dilation.front()), outer.front()), strips.first_layer + 1);
  }
  Index corner = subrange(result, 0, 2 + layers);
  if (has_lines) corner.push_back(var_of(strips.line));
  corner.push_back(var_of(strips.place));
  Index tap = unflatten(var_of(strips.layer), outer);
  tap.resize(rank - 2);
  strips.element = convolved_element(node, corner, var_of(c.depth), tap);
  return strips;
}

Draft draft_convolution(const TraceNode& node) {
  if (is_depthwise(node)) return draft_depthwise(node);
  const Window& weight = node.windows[1];
  const int rank = static_cast<int>(node.sizes.size());
  const bool has_strips = suits_strips(node);
  const int row = has_strips ? std::max(rank - 2, 2) : 2;
  const Sizes plane = subrange(node.sizes, row, rank);
  const Sizes filter = subrange(weight.sizes, 2, rank);
  const Sizes batch = with(subrange(node.sizes, 0, row), 1, sliding_of(node).groups);
  Contraction c{.batch = axes_of(batch, 0, row),
                .row = Axis{row, node.sizes[1] / sliding_of(node).groups},
                .column = Axis{row + 1, product(plane)},
                .depth = Axis{row + 2, weight.sizes[1]},
                .taps = Axis{row + 3, product(filter)},
                .has_small_indices = sliding_of(node).has_small_planes};
  const Index item = loop_vars(batch);
  const Index result =
      concatenated(with(item, 1, item[1] * c.row.extent + var_of(c.row)), unflatten(var_of(c.column), plane));
  const Index tap = unflatten(var_of(c.taps), filter);
  c.left = element_of(weight, concatenated({result[1], var_of(c.depth)}, tap));
  c.right = convolved_element(node, result, var_of(c.depth), tap);
  if (has_strips) c.strips = strips_of(node, c, result);
  return {std::move(c), result};
}

// The reader's element that reads the given one, if each of its elements reads one of its own.
std::optional<Index> index_of_reader(const TraceNode& reader, int id, const TraceNode& node, const Index& given) {
  std::vector<Expr> loads;
  for_each_load({&reader.body, 1}, [&](const Expr& load) {
    if (load->id == id) loads.push_back(load);
  });
  if (loads.size() != 1 || !loads.front()->operands.empty() || !same(reader.numel(), node.numel())) return std::nullopt;
  const Index& coords = loads.front()->coords;
  Index index(reader.sizes.size());
  size_t matched = 0;
  for (size_t dim = 0; dim < coords.size(); ++dim) {
    const std::optional<int> var = coords[dim].as_var();
    if (var && same(reader.sizes[*var], node.sizes[dim]) && index[*var].is(0)) index[*var] = given[dim], ++matched;
  }
  if (matched == axes_of(reader.sizes, 0, reader.sizes.size()).size()) return index;
  const Sizes strides = contiguous_strides(node.sizes);
  if (!same(dot(coords, strides), dot(loop_vars(reader.sizes), contiguous_strides(reader.sizes)))) return std::nullopt;
  return unflatten(dot(given, strides), reader.sizes);
}

bool suits_vectors(const Contraction& c) {
  const Axis& along = c.is_depthwise || steps_by(c.destination, c.column, 1) ? c.column : c.row;
  const bool is_narrow = fits_32_bit_lanes(c.epilogue) && size_of(compute_type(c.destination->storage)) == 4;
  bool suits = (is_narrow || size_of(c.type) == 8) && steps_by(c.destination, along, 1);
  for_each_load({&c.epilogue, 1},
                [&](const Expr& load) { suits = suits && (steps_by(load, along, 0) || steps_by(load, along, 1)); });
  return suits;
}

// Batch axes that only one operand varies with lengthen its side of the product.
void fold_batch_into(Contraction& c, Axis& side, const Expr& other) {
  std::vector<Axis> axes = c.batch;
  if (!side.extent.is(1)) axes.push_back(side);
  std::vector<Expr> roots = {c.left, c.right, c.destination, c.epilogue};
  merge_axes(axes, roots);
  if (axes.empty() || (other->vars & var_bit(axes.back().id))) return;
  const std::optional<Sym> step = coefficient_of(roots[0]->coords.front(), axes.back().id);
  if (!step || step->vars() != 0) return;
  side = axes.back();
  c.batch.assign(axes.begin(), axes.end() - 1);
  c.left = roots[0], c.right = roots[1], c.destination = roots[2], c.epilogue = roots[3];
}

// `last` is the node itself, or the Map that reads it.
std::optional<Contraction> contraction_of(const Trace& trace, int id, int last) {
  const TraceNode& node = trace.nodes[id];
  const bool is_product = node.calls<routine::MatMul>() || node.calls<routine::DecodedMatMul>();
  auto [c, result] = is_product                               ? draft_product(node)
                     : node.calls<routine::QuantizedMatMul>() ? draft_quantized(node)
                                                              : draft_convolution(node);
  const Expr sum = load(id, node.dtype, {0});
  Rewriter in_memory = addressing(trace);
  c.node = id;
  c.type = node.dtype;
  c.left = in_memory(c.left);
  c.right = in_memory(c.right);
  if (c.strips) c.strips->element = in_memory(c.strips->element);
  if (auto& form = c.quantization)
    form = {form->bits, in_memory(form->steps), in_memory(form->totals), in_memory(form->scales)};
  c.epilogue = sum;
  if (last != id) {
    const std::optional<Index> index = index_of_reader(trace.nodes[last], id, node, result);
    if (!index) return std::nullopt;
    Rewriter with_sum;
    with_sum.loads = [&](const ExprNode& old, const Index& coords, const Expr& mask) {
      return old.id == id ? sum : in_memory.loads(old, coords, mask);
    };
    result = *index;
    c.epilogue = with_sum(at_index(result)(trace.nodes[last].body));
  }
  c.destination = in_memory(load(last, trace.nodes[last].dtype, result));
  if (is_product) fold_batch_into(c, c.row, c.right);
  if (c.column.extent.is(1) && c.taps.extent.is(1) && !c.is_depthwise) fold_batch_into(c, c.column, c.left);
  return last == id || suits_vectors(c) ? std::optional(std::move(c)) : std::nullopt;
}

// A convolution of one tap packs each element once, so it can do a cheap Map's work on the way.
std::optional<Expr> computed_operand(const Trace& trace, const Contraction& c) {
  const TraceNode& node = trace.nodes[c.node];
  if (!node.calls<routine::Convolution>() || c.is_depthwise || !c.taps.extent.is(1) || c.left->storage != c.type ||
      is_at_most(c.column.extent, policy::kMostSweptVectors) || !steps_by(c.right, c.column, 1) ||
      !c.right->operands.empty())
    return std::nullopt;
  const TraceNode& map = trace.nodes[c.right->id];
  if (map.kind != Kind::Map || cost_of(map.body) > policy::kCostliestPrologue || !fits_32_bit_lanes(map.body))
    return std::nullopt;
  const Expr element = draft_convolution(node).contraction.right;
  const Expr operand = addressing(trace)(at_index(element->coords)(map.body));
  bool suits = true;
  for_each_node({&operand, 1}, [&](const Expr& x) {
    if (x->coords.empty() || x->vars == 0) return;
    suits = suits && (steps_by(x, c.column, 0) || steps_by(x, c.column, 1)) && x->operands.empty() &&
            x->type == c.type && !(x->coords.front().vars() & kReadsData);
  });
  return suits ? std::optional(operand) : std::nullopt;
}

}  // namespace

bool fits_32_bit_lanes(const Expr& x) {
  bool narrow = true;
  for_each_node({&x, 1}, [&](const Expr& node) {
    const bool is_wide =
        size_of(node->type) == 8 ||
        (is_float(node->type) ? node->op == ScalarOp::Pow : node->op == ScalarOp::Div || node->op == ScalarOp::Rem);
    narrow = narrow && (node->vars == 0 || !is_wide);
  });
  return narrow;
}

std::map<int, Contraction> find_contractions(const Trace& trace) {
  const std::vector<bool> pinned = trace.pinned();
  const Writes writes(trace);
  std::vector<std::vector<int>> readers(trace.nodes.size());
  for (const int id : trace.sequence) {
    for (const int read : trace.nodes[id].reads()) readers[read].push_back(id);
  }
  std::map<int, Contraction> found;
  // Backwards, so that a Map which reads two of them joins the later.
  for (auto id = trace.sequence.rbegin(); id != trace.sequence.rend(); ++id) {
    if (!is_contraction(trace.nodes[*id]) || trace.nodes[*id].has_no_work()) continue;
    const int reader = readers[*id].size() == 1 && !pinned[*id] ? readers[*id].front() : *id;
    const bool may_join =
        trace.nodes[reader].kind == Kind::Map && !found.contains(reader) && writes.allow_moving(*id, reader);
    std::optional<Contraction> joined = may_join ? contraction_of(trace, *id, reader) : std::nullopt;
    found.emplace(joined ? reader : *id, joined ? *std::move(joined) : contraction_of(trace, *id, *id).value());
  }
  for (auto& [last, c] : found) {
    if (c.right->op != ScalarOp::Load) continue;
    const int map = c.right->id;
    const bool is_its_own = !found.contains(map) && !pinned[map] && readers[map] == std::vector{c.node} &&
                            c.left->id != map && writes.allow_moving(map, last);
    if (const std::optional<Expr> operand = is_its_own ? computed_operand(trace, c) : std::nullopt) {
      c.right = *operand;
      c.prologue = map;
    }
  }
  return found;
}

}  // namespace tiercel
