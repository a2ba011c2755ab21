// A product of rounded activations and quantised weights. Channels are in lanes, so no sum crosses lanes. A group is
// added up in integers, several terms to a lane, and then joins its row's sum in scratch memory.
#include "ir/trace/quantized.h"

#include <bit>

#include "jit/cpu/contractions/kernels.h"
#include "jit/cpu/contractions/tile_writer.h"
#include "jit/passes/contractions.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

using quantized::kGroup;
using quantized::kPanel;

class QuantizedKernel {
 public:
  QuantizedKernel(const Contraction& c, int lanes, const CpuTarget& target)
      : c_(c),
        form_(c.quantization.value()),
        context_(lanes, 1, {c.destination->id}),
        k_(context_.k),
        tiles_(context_, c.type),
        adds_quads_(form_.bits == 4 && target.dot_products.int8),
        accumulators_(target.vector_registers - policy::kRegistersForCodes),
        height_(std::min(static_cast<int>(std::bit_floor<unsigned>(accumulators_ / 2)), policy::kTallestTile)),
        sums_at_(tiles_.add_scratch(height_ * kPanel)) {}

  LoweredKernel write() && {
    const Sym blocks = ceil_div(c_.row.extent, policy::kQuantizedTaskRows);
    // The batch is innermost, since its neighbours may have the same expert.
    context_.for_each_task(
        {blocks, ceil_div(c_.column.extent, kPanel), c_.items()}, [&](const std::vector<Reg>& digits) {
          LaneGroup item = LaneGroup(context_).at(c_.taps.id, k_.scalar(0));
          if (!c_.batch.empty()) item = item.at(c_.batch.front().id, digits[2]);
          run_panel(item, tiles_.share(digits[0], blocks, c_.row.extent, height_), k_.times(digits[1], kPanel));
        });
    const Sym passes = max(c_.row.extent / policy::kQuantizedSpeedup, policy::kStreamedProductCost);
    return std::move(context_).finish(c_.items() * passes * c_.column.extent * c_.depth.extent * kGroup);
  }

 private:
  // Where each row's activations are, and where the first channel's weights are, at the first group.
  struct Tile {
    std::vector<LaneGroup> rows;
    Reg codes, scales;
    Scratch sums;
    int vectors;
  };

  Reg integer(int64_t value) { return k_.constant(Type::I32, value); }
  Reg real(float value) { return k_.constant(Type::F32, std::bit_cast<int32_t>(value)); }
  Reg load(Code code, Reg pointer, int64_t further, DType element) {
    return k_.here({.code = code, .type = Type::I32, .a = pointer, .imm = further, .element = element});
  }

  void run_panel(const LaneGroup& item, Range rows, Reg first) {
    const Range columns{first, k_.lesser(k_.plus(first, kPanel), context_.invariant(c_.column.extent))};
    const Scratch sums{context_.scratch_at(sums_at_), k_.scalar(kPanel)};
    tiles_.for_each_tile(c_.row, rows, height_, [&](Reg row, int height, bool repeats) {
      const auto vectors = static_cast<int>(
          std::bit_floor<uint64_t>(std::clamp<int64_t>(accumulators_ / height, 1, kPanel / k_.lanes())));
      k_.loop(k_.scalar(0), k_.scalar(kPanel), int64_t{vectors} * k_.lanes(), [&](Reg channel) {
        LaneGroup start = item.at(c_.column.id, first).at(c_.depth.id, k_.scalar(0));
        Tile tile{{},
                  k_.offset(start.pointer(c_.right), channel, DType::Int32),
                  k_.offset(start.pointer(form_.scales), channel, DType::Int16),
                  {tiles_.at(sums.start, channel), sums.pitch},
                  vectors};
        const Reg last = context_.invariant(c_.row.extent - 1);
        for (int i = 0; i < height; ++i)
          tile.rows.push_back(repeats ? item.at(c_.row.id, k_.lesser(k_.plus(row, i), last))
                                      : item.at(c_.row.id, row, i));
        k_.isolated([&] { multiply(tile); });
      });
      tiles_.finish(c_, item, c_.row, {row, k_.lesser(k_.plus(row, height), rows.end)}, c_.column, columns,
                    tiles_.divides(k_.lanes(), c_.column.extent), sums);
    });
  }

  int64_t place_of(size_t row, int vector) const {
    return static_cast<int64_t>(row) * kPanel + int64_t{vector} * k_.lanes();
  }

  void multiply(const Tile& tile) {
    for (size_t row = 0; row < tile.rows.size(); ++row) {
      for (int v = 0; v < tile.vectors; ++v) tiles_.store(tile.sums.start, kNoReg, place_of(row, v), tiles_.zero());
    }
    k_.loop(k_.scalar(0), context_.invariant(c_.depth.extent), 1, [&](Reg group) {
      const std::vector<Reg> dots = dots_of_group(tile, group);
      const Reg scales = k_.offset(tile.scales, k_.times(group, kPanel), DType::Int16);
      std::vector<Reg> fields(tile.vectors, kNoReg);
      for (size_t row = 0; row < tile.rows.size(); ++row) {
        LaneGroup at = tile.rows[row].at(c_.depth.id, group);
        for (int v = 0; v < tile.vectors; ++v) {
          if (row == 0) fields[v] = load(Code::Load, scales, place_of(0, v), DType::Int16);
          const auto [scale, minus_zero] = range_of(fields[v]);
          const Reg dot = k_.convert(Type::F32, dots[row * tile.vectors + v]);
          const Reg sum = k_.variable(tiles_.load(tile.sums.start, kNoReg, place_of(row, v)));
          k_.accumulate(sum, k_.multiply_add(minus_zero, at.vector(form_.totals), dot),
                        k_.multiply(scale, at.vector(form_.steps)));
          tiles_.store(tile.sums.start, kNoReg, place_of(row, v), sum);
        }
      }
    });
  }

  std::pair<Reg, Reg> range_of(Reg field) {
    const auto masked = [&](int32_t mask) { return k_.apply(ScalarOp::And, field, integer(mask)); };
    const Reg bits =
        k_.apply(ScalarOp::ShiftLeft, masked(quantized::scale_mask(form_.bits)), integer(quantized::kScaleShift));
    const Reg scale = k_.pure({Code::Bitcast, Type::F32, bits});
    if (form_.bits == 8) return {scale, real(-quantized::kZeroOfBytes)};
    const Reg zero = k_.convert(Type::F32, masked(quantized::zero_mask(form_.bits)));
    return {scale, k_.multiply(zero, real(-quantized::kZeroStep))};
  }

  // Products of 4-bit codes are small, so a whole group's fit in the halves of a lane.
  void add_products(Reg& sum, Reg codes, Reg levels) {
    if (adds_quads_) {
      if (sum == kNoReg) sum = k_.variable(integer(0));
      return void(k_.here({Code::AddQuads, Type::I32, sum, codes, levels}));
    }
    const Reg products =
        k_.here({form_.bits == 4 ? Code::MultiplyBytes : Code::MultiplyHalves, Type::I32, codes, levels});
    if (sum == kNoReg) return void(sum = products);
    sum = form_.bits == 4 ? k_.here({Code::AddHalves, Type::I32, sum, products}) : k_.add(sum, products);
  }

  // For each row, and each vector of channels.
  std::vector<Reg> dots_of_group(const Tile& tile, Reg group) {
    const Reg codes = k_.offset(tile.codes, k_.times(group, form_.bits * kPanel), DType::Int32);
    std::vector<Reg> sums(tile.rows.size() * tile.vectors, kNoReg);
    for (int word = 0; word < form_.bits; ++word) {
      std::vector<Reg> words(tile.vectors);
      for (int v = 0; v < tile.vectors; ++v) words[v] = load(Code::Load, codes, place_of(word, v), DType::Int32);
      prefetch(tile, codes, word);
      for (const int set : {0, 1}) {
        for (size_t row = 0; row < tile.rows.size(); ++row) {
          const Reg start = tile.rows[row].at(c_.depth.id, group).pointer(c_.left);
          const Reg levels = load(Code::LoadOne, start, 2 * word + set, DType::Int32);
          for (int v = 0; v < tile.vectors; ++v) {
            const Reg shifted = set == 0 ? words[v] : k_.apply(ScalarOp::ShiftRight, words[v], integer(form_.bits));
            add_products(sums[row * tile.vectors + v],
                         k_.apply(ScalarOp::And, shifted, integer(quantized::set_mask(form_.bits))), levels);
          }
        }
      }
    }
    if (form_.bits == 8 || adds_quads_) return sums;
    for (Reg& sum : sums) sum = k_.here({Code::MultiplyHalves, Type::I32, sum, integer(0x10001)});
    return sums;
  }

  // With few rows, memory sets the pace, and the CPU does not fetch past the end of a page unasked.
  void prefetch(const Tile& tile, Reg codes, int word) {
    if (!is_at_most(c_.row.extent, height_)) return;
    for (int64_t channel = 0; channel < place_of(0, tile.vectors); channel += tiles_.per_line())
      load(Code::Prefetch, codes, place_of(word, 0) + channel + policy::kPrefetchedCodeBytes / 4, DType::Int32);
  }

  const Contraction& c_;
  const Contraction::Quantization& form_;
  KernelContext context_;
  KernelBuilder& k_;
  TileWriter tiles_;
  bool adds_quads_;
  int accumulators_, height_;
  Sym sums_at_;
};

}  // namespace

LoweredKernel lower_quantized(const Contraction& contraction, int lanes, const CpuTarget& target) {
  return QuantizedKernel(contraction, lanes, target).write();
}

}  // namespace tiercel
