// What LLVM leaves undefined, such as a shift past the width, is spelled out as ir/scalar/scalar_op.h defines it.
#include <cmath>

#include "jit/llvm/writer.h"

namespace tiercel::llvm {
namespace {

std::string_view predicate(ScalarOp op, bool of_floats) {
  switch (op) {
    case ScalarOp::Equal: return of_floats ? "fcmp oeq" : "icmp eq";
    case ScalarOp::NotEqual: return of_floats ? "fcmp une" : "icmp ne";
    case ScalarOp::Less: return of_floats ? "fcmp olt" : "icmp slt";
    default: return of_floats ? "fcmp ole" : "icmp sle";
  }
}

Type integers_like(Type type) { return is_wide(type) ? Type::I64 : Type::I32; }

}  // namespace

Writer::Value Writer::apply(const Instruction& x) {
  if (x.op == ScalarOp::Select) return select(truths(x.a), value(x.b), value(x.c));
  const Value a = value(x.a);
  const Value b = value(x.b);
  if (is_comparison(x.op)) {
    const Value holds = compare(predicate(x.op, is_float(at(x.a).type)), a, b);
    return x.type == Type::Scalar ? cast("zext", holds, "i64") : mask_of(holds);
  }
  return is_float(x.type) ? float_apply(x, a, b) : integer_apply(x, a, b);
}

Writer::Value Writer::float_apply(const Instruction& x, const Value& a, const Value& b) {
  // All ones is a NaN, and costs one `or`.
  const auto extreme = [&](std::string_view wins) {
    const Value chosen = cast("bitcast", select(compare(wins, a, b), a, b), bits_of(x.type));
    return cast("bitcast", binary("or", chosen, cast("sext", compare("fcmp uno", a, a), chosen.type)), a.type);
  };
  switch (x.op) {
    case ScalarOp::Add: return binary("fadd", a, b);
    case ScalarOp::Sub: return binary("fsub", a, b);
    case ScalarOp::Mul: return binary("fmul", a, b);
    case ScalarOp::Div: return binary("fdiv", a, b);
    case ScalarOp::Neg: return emit(a.type, "fneg {}", a.typed());
    case ScalarOp::Fma: return intrinsic("fma", {a, b, value(x.c)});
    case ScalarOp::Min: return extreme("fcmp olt");
    case ScalarOp::Max: return extreme("fcmp ogt");
    case ScalarOp::Sqrt: return intrinsic("sqrt", {a});
    case ScalarOp::Abs: return intrinsic("fabs", {a});
    case ScalarOp::CopySign: return intrinsic("copysign", {a, b});
    case ScalarOp::Round: return intrinsic("roundeven", {a});
    case ScalarOp::Floor: return intrinsic("floor", {a});
    case ScalarOp::Ceil: return intrinsic("ceil", {a});
    case ScalarOp::Trunc: return intrinsic("trunc", {a});
    case ScalarOp::Scale: return scale(x.type, a, b);
    case ScalarOp::Exponent: return exponent(x.type, a);
    default: return call_reference(x);
  }
}

Writer::Value Writer::integer_apply(const Instruction& x, const Value& a, const Value& b) {
  const auto last_bit = [&] { return constant(x.type, is_wide(x.type) ? 63 : 31); };
  switch (x.op) {
    case ScalarOp::Add: return binary("add", a, b);
    case ScalarOp::Sub: return binary("sub", a, b);
    case ScalarOp::Mul: return binary("mul", a, b);
    case ScalarOp::And: return binary("and", a, b);
    case ScalarOp::Or: return binary("or", a, b);
    case ScalarOp::Xor: return binary("xor", a, b);
    case ScalarOp::Neg: return binary("sub", constant(x.type, 0), a);
    case ScalarOp::Min: return intrinsic("smin", {a, b});
    case ScalarOp::Max: return intrinsic("smax", {a, b});
    case ScalarOp::Abs: return intrinsic("abs", {a, {"i1", "false"}});
    case ScalarOp::ShiftLeft: {
      const Value shifted = binary("shl", a, b);
      return select(compare("icmp ule", b, last_bit()), shifted, constant(x.type, 0));
    }
    case ScalarOp::ShiftRight: return binary("ashr", a, intrinsic("umin", {b, last_bit()}));
    default: return call_reference(x);
  }
}

// As the baseline does it, since two steps may round a subnormal result twice.
Writer::Value Writer::scale(Type type, const Value& x, const Value& n) {
  const bool wide = is_wide(type);
  if (cpu_.isa == Isa::Avx512) {
    const int bits = kernel_.lanes * (wide ? 64 : 32);
    Values arguments = {x, n, x, {kernel_.lanes == 16 ? "i16" : "i8", "-1"}};
    if (bits == 512) arguments.push_back({"i32", "4"});  // the current rounding
    return call(x.type, fmt::format("llvm.x86.avx512.mask.scalef.{}.{}", wide ? "pd" : "ps", bits), arguments);
  }
  const int bias = wide ? 1023 : 127;
  const auto bounded = [&](std::string_view within, const Value& y, int limit) {
    return select(compare(within, y, real(type, limit)), y, real(type, limit));
  };
  const Value whole =
      cast("fptosi", bounded("fcmp olt", bounded("fcmp ogt", n, 2 - 2 * bias), 2 * bias), vector_of("i32"));
  const Value half = binary("ashr", whole, constant(Type::I32, 1));
  Value result = x;
  for (const Value& part : {half, binary("sub", whole, half)}) {
    const Value biased = cast("zext", binary("add", part, constant(Type::I32, bias)), bits_of(type));
    result = binary("fmul", result,
                    cast("bitcast", binary("shl", biased, constant(integers_like(type), wide ? 52 : 23)), x.type));
  }
  return result;
}

Writer::Value Writer::exponent(Type type, const Value& x) {
  const Value field =
      binary("lshr", cast("bitcast", x, bits_of(type)), constant(integers_like(type), is_wide(type) ? 52 : 23));
  return cast("sitofp",
              binary("sub", cast("trunc", field, vector_of("i32")), constant(Type::I32, is_wide(type) ? 1023 : 127)),
              x.type);
}

Writer::Value Writer::floor_divide(const Value& a, const Value& b) {
  // For a negative dividend, the complement of the complement's quotient.
  const Value sign = binary("ashr", a, constant(Type::Scalar, 63));
  return binary("xor", binary("udiv", binary("xor", a, sign), b), sign);
}

Writer::Value Writer::convert(const Instruction& x) {
  const Type from = at(x.a).type;
  const Value a = value(x.a);
  const std::string type = type_of(x.type);
  if (from == Type::Scalar) return splat(cast("sitofp", a, is_wide(x.type) ? "double" : "float"));
  if (is_float(from) == is_float(x.type)) {
    return cast(is_float(from) ? (is_wide(from) ? "fptrunc" : "fpext") : (is_wide(from) ? "trunc" : "sext"), a, type);
  }
  if (is_float(x.type)) return cast("sitofp", a, type);
  const Value fits = compare("fcmp olt", intrinsic("fabs", {a}), real(from, is_wide(x.type) ? 0x1p63 : 0x1p31));
  return select(fits, cast("fptosi", a, type), constant(x.type, is_wide(x.type) ? INT64_MIN : INT32_MIN));
}

Writer::Value Writer::patch(const Instruction& x) {
  const Value usual = value(x.d);
  const Value lanes = truths(x.c);
  const Value result = stack_slot(usual.type);
  const std::string rare = new_label();
  const std::string done = new_label();
  line(fmt::format("store {}, {}", usual.typed(), result.typed()));
  const Value any = any_of(lanes);
  line(fmt::format("br {}, label %{}, label %{}, !prof !{{!\"branch_weights\", i32 1, i32 1000}}", any.typed(), rare,
                   done));
  begin_block(rare);
  line(fmt::format("store {}, {}", select(lanes, call_reference(x), usual).typed(), result.typed()));
  line("br label %" + done);
  begin_block(done);
  return emit(usual.type, "load {}, {}", usual.type, result.typed());
}

Writer::Value Writer::call_reference(const Instruction& x) {
  while (reference_slots_.size() < 3) reference_slots_.push_back(stack_slot(vector_of("i64")));
  const auto number = [](auto n) { return Value{"i32", std::to_string(static_cast<int>(n))}; };
  line(fmt::format("store {}, {}", value(x.a).typed(), reference_slots_[1].typed()));
  if (x.b != kNoReg) line(fmt::format("store {}, {}", value(x.b).typed(), reference_slots_[2].typed()));
  const DType type = element_type(x.type);
  call("void", std::string(kReferenceName),
       {number(x.op), number(type), number(type), reference_slots_[0], reference_slots_[1], reference_slots_[2],
        number(kernel_.lanes)});
  return emit(type_of(x.type), "load {}, {}", type_of(x.type), reference_slots_[0].typed());
}

}  // namespace tiercel::llvm
