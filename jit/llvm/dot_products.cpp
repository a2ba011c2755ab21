// Products of the narrow elements inside 32-bit lanes. They are x86's own instructions wherever it has such vectors.
#include <ranges>

#include "ir/support/join.h"
#include "jit/llvm/writer.h"

namespace tiercel::llvm {
namespace {

// For 4, 8 and 16 lanes.
using Names = std::array<std::string_view, 3>;
constexpr Names kMultiplyBytes = {"ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"};
constexpr Names kMultiplyHalves = {"sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"};

std::string name_for(const Names& names, int lanes) { return fmt::format("llvm.x86.{}", names[lanes / 8]); }

}  // namespace

Writer::Value Writer::parts_of(Reg reg, std::string_view element) {
  return cast("bitcast", value(reg), fmt::format("<{} x {}>", kernel_.lanes * (element == "i8" ? 4 : 2), element));
}

// Each element of the result adds up `count` of the products. Those of `b` are signed.
Writer::Value Writer::neighbouring_products(const Value& a, std::string_view widening, const Value& b, int count,
                                            std::string_view sum) {
  const int elements = kernel_.lanes * (sum == "i16" ? 2 : 1);
  const auto vector = [](int size, std::string_view element) { return fmt::format("<{} x {}>", size, element); };
  const std::string wide = vector(elements * count, sum);
  const Value products = binary("mul", cast(widening, a, wide), cast("sext", b, wide));
  Value total{vector(elements, sum), "zeroinitializer"};
  for (int part = 0; part < count; ++part) {
    const std::string picks =
        join(std::views::iota(0, elements), [&](int i) { return fmt::format("i32 {}", i * count + part); });
    total = binary("add", total,
                   emit(total.type, "shufflevector {}, {} poison, {} <{}>", products.typed(), wide,
                        vector(elements, "i32"), picks));
  }
  return cast("bitcast", total, type_of(Type::I32));
}

Writer::Value Writer::with_pairs(const Instruction& x) {
  const std::string name = fmt::format("llvm.x86.avx512bf16.dpbf16ps.{}", 32 * kernel_.lanes);
  return call(type_of(x.type), name, {value(x.a), parts_of(x.b, "bfloat"), parts_of(x.c, "bfloat")});
}

Writer::Value Writer::with_quads(const Instruction& x) {
  if (!cpu_.has_baseline)
    return binary("add", value(x.a), neighbouring_products(parts_of(x.b, "i8"), "zext", parts_of(x.c, "i8"), 4, "i32"));
  const std::string name = fmt::format("llvm.x86.avx512.vpdpbusd.{}", 32 * kernel_.lanes);
  return call(type_of(x.type), name, {value(x.a), value(x.b), value(x.c)});
}

Writer::Value Writer::multiply_bytes(const Instruction& x) {
  const Value a = parts_of(x.a, "i8"), b = parts_of(x.b, "i8");
  if (!cpu_.has_baseline) return neighbouring_products(a, "zext", b, 2, "i16");
  const std::string halves = fmt::format("<{} x i16>", 2 * kernel_.lanes);
  return cast("bitcast", call(halves, name_for(kMultiplyBytes, kernel_.lanes), {a, b}), type_of(x.type));
}

Writer::Value Writer::multiply_halves(const Instruction& x) {
  const Value a = parts_of(x.a, "i16"), b = parts_of(x.b, "i16");
  if (!cpu_.has_baseline) return neighbouring_products(a, "sext", b, 2, "i32");
  return call(type_of(x.type), name_for(kMultiplyHalves, kernel_.lanes), {a, b});
}

}  // namespace tiercel::llvm
