// Winograd's F(4x4, 3x3), as ordinary nodes: two transforms, a batch of 36 products, and a transform back. It takes a
// quarter of the multiplications. The weights are transformed on every call, unless they are frozen.
//
// A transform would spread a NaN or an infinity over its whole tile. So the direct convolution stays in the trace, and
// runs only if a result is not finite.
#include <algorithm>
#include <array>
#include <cmath>

#include "ir/ops/shapes.h"
#include "jit/contractions/passes.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;
using Matrix = std::vector<std::vector<double>>;

constexpr int kTile = 4, kTaps = 3, kSide = kTile + kTaps - 1;
// Layouts for a transform, whose own two dimensions come first.
using Order = std::array<int, 4>;
constexpr Order kStreamsTogether = {2, 0, 1, 3}, kRowsOfTheImage = {2, 0, 3, 1};
// With infinity as the last. These lose less to rounding than the usual 1 and 2, and have exact powers.
constexpr std::array<double, kSide - 1> kPoints = {0, 0.625, -0.625, 1.5, -1.5};

// The coefficients, lowest first, of the polynomial whose roots are all the points but one.
std::vector<double> vanishing_except(int spared) {
  std::vector<double> coefficients(kSide);
  coefficients[0] = 1;
  for (int root = 0; root < kSide - 1; ++root) {
    for (int k = kSide - 1; k >= 0 && root != spared; --k)
      coefficients[k] = (k > 0 ? coefficients[k - 1] : 0) - kPoints[root] * coefficients[k];
  }
  return coefficients;
}

double power_at(int point, int exponent, int count) {
  return point == kSide - 1 ? static_cast<double>(exponent == count - 1) : std::pow(kPoints[point], exponent);
}

struct Transforms {
  Matrix input, weight, output = Matrix(kTile);

  Transforms() {
    for (int point = 0; point < kSide; ++point) {
      input.push_back(vanishing_except(point));
      double value = 0;
      for (int k = 0; k < kSide; ++k) value += input.back()[k] * power_at(point, k, kSide);
      weight.emplace_back();
      for (int tap = 0; tap < kTaps; ++tap) weight.back().push_back(power_at(point, tap, kTaps) / value);
      for (int place = 0; place < kTile; ++place) output[place].push_back(power_at(point, place, kTile));
    }
  }
};

// Row `which` of the matrix, times the values.
Expr transformed(const Matrix& matrix, const Sym& which, const std::function<Expr(int)>& value) {
  std::vector<Expr> values(matrix.front().size());
  for (int k = 0; k < std::ssize(values); ++k) values[k] = value(k);
  Expr chosen;
  for (int row = static_cast<int>(matrix.size()) - 1; row >= 0; --row) {
    Expr sum;
    for (int k = static_cast<int>(values.size()) - 1; k >= 0; --k) {
      if (matrix[row][k] != 0) sum = sum ? fma(values[k], matrix[row][k], sum) : values[k] * matrix[row][k];
    }
    chosen = chosen ? select(nonnegative(row - which), sum, chosen) : sum;
  }
  return chosen;
}

class Rewrite {
 public:
  Rewrite(Trace& trace, int id)
      : trace_(trace),
        id_(id),
        direct_(trace.nodes[id]),
        sizes_(direct_.sizes),
        tiles_{sizes_[0], ceil_div(sizes_[2], kTile), ceil_div(sizes_[3], kTile)},
        channels_(direct_.windows[1].sizes[1]) {}

  bool pays() const {
    const int64_t tiles = product(tiles_).hint();
    return std::min(channels_.hint(), sizes_[1].hint()) >= policy::kLeastWinogradChannels &&
           tiles >= policy::kLeastWinogradTiles &&
           3 * product(sizes_).hint() >= 2L * kTile * kTile * tiles * sizes_[1].hint() &&
           int64_t{kSide} * kSide * (tiles * (channels_ + sizes_[1]) + channels_ * sizes_[1]).hint() <=
               policy::kMostWinogradFloats;
  }

  void run() {
    static const Transforms kTransforms;
    const Sym tiles = product(tiles_);
    const int weights = add_transform(
        kTransforms.weight, sizes_[1], channels_, kStreamsTogether,
        [&](const Index& i, int row, int column) { return element_of(direct_.windows[1], {i[2], i[3], row, column}); });
    // With the channels in lanes, all lanes meet the padding together.
    const int inputs =
        add_transform(kTransforms.input, tiles, channels_, kStreamsTogether, [&](const Index& i, int row, int column) {
          const Index tile = unflatten(i[2], tiles_);
          const Window& input = direct_.windows[0];
          const Sym y = tile[1] * kTile + row - direct_.routine.padding[0];
          const Sym x = tile[2] * kTile + column - direct_.routine.padding[1];
          const Expr nearest = element_of(
              input, {tile[0], i[3], max(min(y, input.sizes[2] - 1), 0), max(min(x, input.sizes[3] - 1), 0)});
          return select(in_range(y, input.sizes[2]) & in_range(x, input.sizes[3]), nearest, 0);
        });
    TraceNode product = node_of(Kind::Call, {kSide, kSide, sizes_[1], tiles}, kStreamsTogether);
    const Sizes left = trace_.nodes[weights].sizes;
    const Sizes right = {kSide, kSide, channels_, tiles};
    const Index at = loop_vars(right);
    product.windows = {{left, load(weights, DType::Float32, loop_vars(left))},
                       {right, load(inputs, DType::Float32, {at[0], at[1], at[3], at[2]})}};
    const int products = trace_.add(std::move(product));
    const int results = add_transform(
        kTransforms.output, sizes_[1], tiles, kRowsOfTheImage,
        [&](const Index& i, int row, int column) { return load(products, DType::Float32, {row, column, i[2], i[3]}); });

    const Sizes all = trace_.nodes[results].sizes;
    direct_.body = load(trace_.add({.kind = Kind::Reduce,
                                    .dtype = DType::Bool,
                                    .origin = direct_.origin,
                                    .extents = all,
                                    .body = ~(abs(load(results, DType::Float32, loop_vars(all))) < HUGE_VAL),
                                    .combine = Combine::Max}),
                        DType::Bool, {});
    const Index i = loop_vars(sizes_);
    const Expr exact = load(trace_.add(direct_), DType::Float32, i, direct_.body);
    const Expr quick =
        load(results, DType::Float32,
             {i[2] % kTile, i[3] % kTile, i[1], (i[0] * tiles_[1] + i[2] / kTile) * tiles_[2] + i[3] / kTile});
    TraceNode& node = trace_.nodes[id_];
    node.kind = Kind::Map;
    node.windows.clear();
    node.body = select(direct_.body, exact, quick);
  }

 private:
  TraceNode node_of(Kind kind, const Sizes& sizes, const Order& order) const {
    return {.kind = kind,
            .dtype = DType::Float32,
            .sizes = sizes,
            .order = {order.begin(), order.end()},
            .origin = direct_.origin,
            .extents = sizes};
  }

  int add_transform(const Matrix& matrix, const Sym& rows, const Sym& columns, const Order& order,
                    const std::function<Expr(const Index&, int, int)>& element) {
    TraceNode node = node_of(Kind::Map, {std::ssize(matrix), std::ssize(matrix), rows, columns}, order);
    const Index i = loop_vars(node.sizes);
    node.body = transformed(matrix, i[0], [&](int row) {
      return transformed(matrix, i[1], [&](int column) { return element(i, row, column); });
    });
    node.unrolled = 2;
    return trace_.add(std::move(node));
  }

  Trace& trace_;
  int id_;
  TraceNode direct_;
  Sizes sizes_, tiles_;
  Sym channels_;
};

}  // namespace

void use_winograd_if_faster(Trace& trace, int id) {
  const TraceNode& node = trace.nodes[id];
  const std::vector<int64_t> ones = {1, 1};
  const auto is_static = [](const Sizes& sizes) { return std::ranges::all_of(sizes, &Sym::is_constant); };
  if (node.routine.stride != ones || node.routine.dilation != ones || node.routine.groups != 1 ||
      !is_static(node.sizes) || !is_static(node.windows[1].sizes) || !node.windows[1].sizes[2].is(kTaps) ||
      !node.windows[1].sizes[3].is(kTaps)) {
    return;
  }
  if (Rewrite rewrite(trace, id); rewrite.pays()) rewrite.run();
}

}  // namespace tiercel
