#include "jit/loops/step_pattern.h"

#include <algorithm>

namespace tiercel {
namespace {

// The structured bindings below stop compiling when Loop IR gains a field, which must then be hashed too.
class PatternHasher {
 public:
  StepPattern finish() && { return {hasher_.finish(), std::move(nodes_)}; }

  void operator()(int node) {
    const auto place = std::ranges::find(nodes_, node) - nodes_.begin();
    if (place == std::ssize(nodes_)) nodes_.push_back(node);
    hasher_.add(place);
  }

  void operator()(LoneNode lone) { (*this)(lone.id); }

  void operator()(const Nest& nest) {
    const auto& [outer, loops, ordered, apart, independent_axes, row_values, row_buffers, members] = nest;
    add(outer);
    hasher_.add(ordered).add(apart).add(independent_axes).add(loops.size());
    for (const auto& [axes, statements] : loops) {
      add(axes);
      hasher_.add(statements.size());
      for (const auto& [kind, destination, value, combine, is_stored] : statements) {
        hasher_.add(kind).add(combine).add(is_stored).add(row_values.contains(destination->id));
        add(destination);
        add(value);
      }
    }
    for (const auto& [node, bytes] : row_buffers) {
      (*this)(node);
      hasher_.add(bytes.fingerprint());
    }
  }

  void operator()(const Contraction& contraction) {
    const auto& [node, type, batch, row, column, depth, left, right, taps, has_small_indices, destination, epilogue,
                 is_depthwise, strips, quantization, prologue] = contraction;
    (*this)(node);
    add(batch);
    add({row, column, depth, taps});
    hasher_.add(type).add(has_small_indices).add(is_depthwise);
    hasher_.add(quantization ? quantization->bits : 0);
    for (const Expr& x : contraction.operands()) add(x);
    for (const Expr& x : {destination, epilogue}) add(x);
    if (!strips) return;
    const auto& [layer, line, place, element, lines, places, window, dilation, padding, first_layer, end_layer] =
        *strips;
    add({layer, line, place});
    add(element);
    for (const Sym& x : {lines, places, first_layer, end_layer}) hasher_.add(x.fingerprint());
    hasher_.add(padding);
    for (const int dim : {0, 1}) hasher_.add(window[dim]).add(dilation[dim]);
  }

  void operator()(const Attention& attention) {
    const auto& [scores, softmax, mixture] = attention;
    (*this)(scores);
    (*this)(softmax);
    (*this)(mixture);
  }

  void operator()(const Expansion& expansion) {
    const auto& [dense, depthwise, down, across, band_height] = expansion;
    (*this)(dense);
    (*this)(depthwise);
    for (const auto& [extent, taps, stride, padding, dilation] : {down, across})
      hasher_.add(extent).add(taps).add(stride).add(padding).add(dilation);
    hasher_.add(band_height);
  }

 private:
  void add(const std::vector<Axis>& axes) {
    hasher_.add(axes.size());
    for (const auto& [id, extent] : axes) hasher_.add(id).add(extent.fingerprint());
  }

  void add(const Expr& x) {
    const auto [entry, fresh] = numbers_.try_emplace(x->fingerprint, numbers_.size());
    hasher_.add(entry->second);
    if (!fresh) return;
    hasher_.add(x->op).add(x->type).add(x->storage).add(x->bits).add(x->operands.size()).add(x->coords.size());
    x->op == ScalarOp::Load ? (*this)(x->id) : void(hasher_.add(x->id));
    for (const Expr& operand : x->operands) add(operand);
    for (const Sym& coord : x->coords) {
      hasher_.add(coord.fingerprint());
      if (coord.vars() & kReadsData)
        for_each_load(std::array{position(coord)}, [&](const Expr& load) { (*this)(load->id); });
    }
  }

  Hasher hasher_;
  std::vector<int> nodes_;
  std::unordered_map<Fingerprint, size_t, Fingerprint::Hash> numbers_;
};

}  // namespace

StepPattern pattern_of(const Step& step) {
  PatternHasher hasher;
  std::visit(hasher, step);
  return std::move(hasher).finish();
}

}  // namespace tiercel
