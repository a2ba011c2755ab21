// Loop IR: fused loops that are symbolic, unscheduled and the same for every target.
//
//   for outer axes:        independent iterations, called rows
//     for each loop:       in order
//       for its axes:      none, for what is computed once per row
//         statements       all of an iteration's loads come before its stores
//
// A softmax is one nest of three loops: the maximum, the exponentials and their sum, and the quotients.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "ir/trace/loops.h"
#include "jit/passes/pass_list.h"

namespace tiercel {

struct Statement {
  enum class Kind : uint8_t {
    Store,   // destination = value, or combined with what is there
    Reduce,  // destination = value combined over the loop
    Scan,    // destination = value combined over the loop so far
  };

  Kind kind;
  Expr destination;  // a load of the place
  Expr value;
  Combine combine = Combine::Replace;
  bool is_stored = true;  // false for a row value that only this nest reads
};

struct Loop {
  std::vector<Axis> axes;
  std::vector<Statement> statements;

  std::vector<Expr> roots() const;
  bool is_scan() const { return !statements.empty() && statements.front().kind == Statement::Kind::Scan; }
};

// Every load is addressed.
struct Nest {
  std::vector<Axis> outer;
  std::vector<Loop> loops;
  bool ordered = false;  // rows may write to one place, so they are not independent after all
  // But never rows that differ along one of these. Once the axes are simplified, that holds of this many leading ones.
  VarSet apart = 0;
  size_t independent_axes = 0;

  // Nodes of which the nest computes one value per row. Its loads of them mean that value, whatever their address.
  std::set<int> row_values;
  // Nodes that only this nest reads, within the row that wrote them, with the bytes that a row has.
  std::map<int, Sym> row_buffers;
  std::vector<int> members;  // the nodes whose work it does

  std::vector<Expr> roots() const;
  // Whether each row only replaces elements of its own, in no particular order.
  bool is_elementwise() const;
  // The nodes in memory that outlives the nest.
  std::set<int> reads() const;
  std::set<int> writes() const;
};

// Orders, splits and merges the axes, for the shortest steps through memory and the fewest divisions.
void simplify_axes(Nest& nest);

// A matrix product or a convolution, with the elementwise work that follows it. Every load is addressed.
//
//   for batch, row, column:
//     destination = epilogue(sum over depth of left * right)
struct Contraction {
  // A convolution that slides one place at a time along its last two dimensions, which the column counts through.
  struct Strips {
    Axis layer;         // the taps of its other dimensions
    Axis line, place;   // of the padded image
    Expr element;       // at those three and the depth
    Sym lines, places;  // of the result
    std::array<int64_t, 2> taps, dilation;
    int64_t padding;  // at each end of a line
    // Outside these, which vary with the batch, a layer is all padding. There is always one.
    Sym first_layer, end_layer;
  };

  // Rounded activations on the left, and the words of quantised weights on the right. The depth counts their groups,
  // and the taps count through one. See ir/trace/quantized.h.
  struct Quantization {
    int bits;
    Expr steps, totals, scales;
  };

  int node;                     // the epilogue's loads of it mean the sum
  DType type = DType::Float32;  // of the sum
  std::vector<Axis> batch;
  Axis row, column, depth;
  // They do not vary with the column and with the row. They are loads, but with one tap the right one may be a formula.
  Expr left, right;
  // A convolution's depth is channel * taps + tap. Its `right` reads with `depth` as the channel, and with this.
  Axis taps;
  bool has_small_indices = false;  // see LaneGroup::assume_small_indices
  Expr destination, epilogue;
  // Then the row and the column are the image's, `left` varies with neither and `right` with both.
  bool is_depthwise = false;
  std::optional<Strips> strips;
  std::optional<Quantization> quantization;
  std::optional<int> prologue;  // the Map whose work `right` does

  // What it reads for each product.
  std::vector<Expr> operands() const;
  Sym items() const;
  Sym multiplications() const { return items() * row.extent * column.extent * depth.extent * taps.extent; }
};

// Two products, and a nest between them that turns each row of the first into a row of the second's left operand. All
// three have the same batch and row axes, and neither of those rows reaches memory.
struct Attention {
  Contraction scores;
  Nest softmax;
  Contraction mixture;
};

// A convolution whose result only a depthwise one reads. Its channels are made and used a few at a time, in bands of
// lines, so they never reach memory. Only the number of images may be symbolic.
struct Expansion {
  struct Sliding {
    int64_t extent, taps, stride, padding, dilation;  // the extent is that of what lies between the two

    int64_t span_of(int64_t results) const { return (results - 1) * stride + (taps - 1) * dilation + 1; }
  };

  Contraction dense, depthwise;
  Sliding down, across;
  int64_t band_height;  // in lines of the result

  // The lines that the dense convolution makes for a band.
  int64_t lines_made() const { return std::min(down.span_of(band_height), down.extent); }
};

// A node that is in none of those. In a plan it is a Call or a Check.
struct LoneNode {
  int id;
};

using Step = std::variant<Nest, Contraction, Attention, Expansion, LoneNode>;

// The nodes in memory that outlives a step.
std::set<int> reads_of(const Trace& trace, const Step& step);
std::set<int> writes_of(const Trace& trace, const Step& step);

// For each node, the places of the steps that read it.
std::vector<std::vector<size_t>> readers_of(const Trace& trace, std::span<const Step> steps);

// Groups neighbouring nodes into steps.
std::vector<Step> fuse(const Trace& trace, Contractions contractions = Contractions::Generated);

std::string to_string(const Step& step);

}  // namespace tiercel
