#include "jit/llvm/module_text.h"

#include <dlfcn.h>

#include <bit>
#include <ranges>

#include "ir/support/error.h"
#include "ir/support/join.h"
#include "jit/llvm/writer.h"

namespace tiercel::llvm {
namespace {

std::string element_name(DType dtype) {
  if (is_float(dtype)) return dtype == DType::Float32 ? "float" : "double";
  return fmt::format("i{}", 8 * size_of(dtype));
}

// "<8 x float>" is "v8f32" in an intrinsic's name.
std::string mangled(const std::string& type) {
  if (!type.starts_with('<')) return type;
  const size_t space = type.rfind(' ');
  const std::string element = type.substr(space + 1, type.size() - space - 2);
  const std::string lanes = type.substr(1, type.find(' ') - 1);
  return "v" + lanes + (element == "float" ? "f32" : element == "double" ? "f64" : element == "ptr" ? "p0" : element);
}

void run_reference(int op, int type, int target, void* result, const void* a, const void* b, int lanes) {
  block_function(static_cast<ScalarOp>(op), static_cast<DType>(type), static_cast<DType>(target))(result, a, b, nullptr,
                                                                                                  lanes);
}

}  // namespace

std::string module_text(const KernelIr& kernel, const CpuTarget& cpu) { return Writer(kernel, cpu).write(); }

const void* imported_function(const char* name) {
  if (name == kReferenceName) return reinterpret_cast<const void*>(&run_reference);
  return dlsym(RTLD_DEFAULT, name);
}

std::string Writer::write() && {
  write_block(0);
  return fmt::format(
      "define void @{}(i64 %p0, i64 %p1, i64 %p2, i64 %p3) nounwind \"min-legal-vector-width\"=\"512\" {{\n{}{}  ret "
      "void\n}}\n{}",
      kFunctionName, entry_, body_, join(declarations_, [](const std::string& each) { return each; }, ""));
}

void Writer::write_block(int block) {
  for (const Reg reg : kernel_.blocks[block]) {
    if (at(reg).code == Code::Loop) {
      write_loop(reg);
    } else {
      values_[reg] = write(at(reg));
    }
  }
}

void Writer::write_loop(Reg index) {
  const Instruction& x = at(index);
  const Value begin = value(x.a);
  const Value end = value(x.b);
  const Value counter = stack_slot("i64");
  const std::string top = new_label();
  const std::string done = new_label();
  const auto go_on_from = [&](const Value& next) {
    line(fmt::format("store {}, {}", next.typed(), counter.typed()));
    line(fmt::format("br {}, label %{}, label %{}", compare("icmp slt", next, end).typed(), top, done));
  };
  go_on_from(begin);
  begin_block(top);
  values_[index] = emit("i64", "load i64, {}", counter.typed());
  write_block(x.body);
  go_on_from(binary("add nsw", values_[index], constant(Type::Scalar, x.imm)));
  begin_block(done);
}

Writer::Value Writer::write(const Instruction& x) {
  const std::string type = type_of(x.type);
  const auto assign = [&](const Value& slot, const Value& to) {
    line(fmt::format("store {}, {}", to.typed(), slot.typed()));
  };
  const auto numbers = [&](const std::string& element) {
    return lanes_of(element, [](int lane) { return std::to_string(lane); });
  };
  switch (x.code) {
    case Code::Parameter: return {type, fmt::format("%p{}", x.imm)};
    case Code::Argument: return load_one({.code = Code::LoadOne, .a = x.a, .imm = x.imm, .element = DType::Int64});
    case Code::Constant: return constant(x.type, x.imm);
    case Code::LaneNumbers: return numbers(element_name(element_type(x.type)));
    case Code::LanesBelow: return mask_of(compare("icmp slt", numbers("i32"), splat(cast("trunc", value(x.a), "i32"))));
    case Code::Broadcast:
      if (x.type == Type::Mask) return mask_of(splat(cast("trunc", value(x.a), "i1")));
      return cast("bitcast", splat(cast("trunc", value(x.a), is_wide(x.type) ? "i64" : "i32")), type);
    case Code::FirstLane: return cast("sext", first_lane(value(x.a)), type);
    case Code::AnyLane: return cast("zext", any_of(truths(x.a)), type);
    case Code::SwapLanes:
      return shuffle(value(x.a), value(x.a), [&](int lane) { return static_cast<int>(lane ^ x.imm); });
    case Code::Shuffle:
      return shuffle(value(x.a), value(x.b),
                     [&](int lane) { return Shuffle::decoded(x.imm).source(lane, kernel_.lanes); });
    case Code::Apply: return apply(x);
    case Code::Patch: return patch(x);
    case Code::FloorDiv: return floor_divide(value(x.a), value(x.b));
    case Code::Offset: return binary("add", value(x.a), binary("mul", value(x.b), constant(Type::Scalar, x.imm)));
    case Code::Convert: return convert(x);
    case Code::Bitcast: return cast("bitcast", value(x.a), type);
    case Code::HalfToFloat:
      return cast("fpext", cast("bitcast", cast("trunc", value(x.a), vector_of("i16")), vector_of("half")), type);
    case Code::FloatToHalf:
      return cast("zext", cast("bitcast", cast("fptrunc", value(x.a), vector_of("half")), vector_of("i16")), type);
    case Code::Load:
    case Code::Gather: return load(x);
    case Code::LoadOne: return load_one(x);
    case Code::LoadApart:
    case Code::StoreApart: return move_apart(x);
    case Code::Store:
    case Code::StoreOne:
    case Code::Scatter: store(x); return {};
    // For reading, into every level, as data.
    case Code::Prefetch:
      return call("void", "llvm.prefetch.p0", {address(x), {"i32", "0"}, {"i32", "3"}, {"i32", "1"}});
    case Code::Variable: {
      Value slot = stack_slot(type);
      assign(slot, value(x.a));
      return slot;
    }
    case Code::Assign: assign(values_[x.a], value(x.b)); return {};
    case Code::Accumulate: assign(values_[x.a], intrinsic("fma", {value(x.b), value(x.c), value(x.a)})); return {};
    case Code::AddPairs: assign(values_[x.a], with_pairs(x)); return {};
    case Code::AddQuads: assign(values_[x.a], with_quads(x)); return {};
    case Code::MultiplyBytes: return multiply_bytes(x);
    case Code::AddHalves: return cast("bitcast", binary("add", parts_of(x.a, "i16"), parts_of(x.b, "i16")), type);
    case Code::MultiplyHalves: return multiply_halves(x);
    case Code::Loop: break;
  }
  bug("a loop has no value of its own");
}

Writer::Value Writer::address(const Instruction& x) {
  const std::string element = element_name(x.element);
  const Value start = cast("inttoptr", value(x.a), "ptr");
  const auto step = [&](const Value& from, const Value& by) {
    return emit(by.type.starts_with('<') ? vector_of("ptr") : "ptr", "getelementptr {}, {}, {}", element, from.typed(),
                by.typed());
  };
  const Value further = constant(Type::Scalar, x.imm);
  if (x.b == kNoReg) return step(start, further);
  return at(x.b).type == Type::Scalar ? step(step(start, value(x.b)), further) : step(step(start, further), value(x.b));
}

Writer::Value Writer::load(const Instruction& x) {
  const std::string type = vector_of(element_name(x.element));
  const Value from = address(x);
  const std::string name = fmt::format("llvm.masked.{}.{}.{}", x.code == Code::Load ? "load" : "gather", mangled(type),
                                       x.code == Code::Load ? "p0" : mangled(from.type));
  const Value loaded = x.code == Code::Load && x.c == kNoReg
                           ? emit(type, "load {}, {}, align 1", type, from.typed())
                           : call(type, name, {from, {"i32", "1"}, truths(x.c), {type, "zeroinitializer"}});
  return cast(x.element == DType::UInt8 ? "zext" : "sext", loaded, type_of(x.type));
}

Writer::Value Writer::load_one(const Instruction& x) {
  const std::string element = element_name(x.element);
  const Value loaded = emit(element, "load {}, {}, align 1", element, address(x).typed());
  const Value widened = cast(x.element == DType::UInt8 ? "zext" : "sext", loaded, element_name(element_type(x.type)));
  return x.type == Type::Scalar ? widened : splat(widened);
}

Writer::Value Writer::move_apart(Instruction x) {
  const std::string element = element_name(x.element);
  Value lanes = x.d == kNoReg ? Value{type_of(x.type), "poison"} : value(x.d);
  for (int lane = 0; lane < kernel_.lanes; ++lane, x.imm += x.step) {
    if (x.d == kNoReg) {
      lanes = emit(lanes.type, "insertelement {}, {}, i32 {}", lanes.typed(),
                   emit(element, "load {}, {}, align 1", element, address(x).typed()).typed(), lane);
    } else {
      line(fmt::format("store {}, {}, align 1", emit(element, "extractelement {}, i32 {}", lanes.typed(), lane).typed(),
                       address(x).typed()));
    }
  }
  return lanes;
}

void Writer::store(const Instruction& x) {
  const Value to = address(x);
  const Value lanes = cast("trunc", value(x.d), vector_of(element_name(x.element)));
  if (x.code == Code::StoreOne || (x.code == Code::Store && x.c == kNoReg)) {
    return line(
        fmt::format("store {}, {}, align 1", (x.code == Code::Store ? lanes : first_lane(lanes)).typed(), to.typed()));
  }
  // AMD's CPUs take longer over one of AVX2's masked stores than over several plain ones.
  if (const int count = kernel_.known_tail(x.c); count > 0 && x.code == Code::Store && !cpu_.has_mask_registers) {
    const std::string picks = join(std::views::iota(0, count), [](int lane) { return fmt::format("i32 {}", lane); });
    const Value tail = emit(fmt::format("<{} x {}>", count, element_name(x.element)),
                            "shufflevector {}, {} poison, <{} x i32> <{}>", lanes.typed(), lanes.type, count, picks);
    return line(fmt::format("store {}, {}, align 1", tail.typed(), to.typed()));
  }
  const std::string name = fmt::format("llvm.masked.{}.{}.{}", x.code == Code::Store ? "store" : "scatter",
                                       mangled(lanes.type), x.code == Code::Store ? "p0" : mangled(to.type));
  call("void", name, {lanes, to, {"i32", "1"}, truths(x.c)});
}

Writer::Value Writer::value(Reg reg) {
  if (reg == kNoReg) return {};
  if (at(reg).code != Code::Variable) return values_[reg];
  const std::string type = type_of(at(reg).type);
  return emit(type, "load {}, {}", type, values_[reg].typed());
}

std::string Writer::type_of(Type type) const {
  if (type == Type::Scalar) return "i64";
  if (type == Type::Mask) return vector_of(cpu_.has_mask_registers ? "i1" : kernel_.lanes == 4 ? "i64" : "i32");
  return vector_of(element_name(element_type(type)));
}

Writer::Value Writer::lanes_of(std::string_view element, const std::function<std::string(int)>& each) const {
  return {vector_of(element), "<" + join(std::views::iota(0, kernel_.lanes), [&](int lane) {
                                return fmt::format("{} {}", element, each(lane));
                              }) + ">"};
}

Writer::Value Writer::constant(Type type, int64_t bits) const {
  if (type == Type::Scalar) return {"i64", std::to_string(bits)};
  if (type == Type::Mask) {
    return lanes_of(cpu_.has_mask_registers ? "i1"
                    : kernel_.lanes == 4    ? "i64"
                                            : "i32",
                    [&](int lane) { return bits >> lane & 1 ? "-1" : "0"; });
  }
  const std::string_view integer = is_wide(type) ? "i64" : "i32";
  const std::string number = std::to_string(is_wide(type) ? bits : static_cast<int32_t>(bits));
  const std::string element = element_name(element_type(type));
  return {type_of(type), is_float(type) ? fmt::format("splat ({0} bitcast ({1} {2} to {0}))", element, integer, number)
                                        : fmt::format("splat ({} {})", integer, number)};
}

Writer::Value Writer::real(Type type, double number) const {
  return constant(
      type, type == Type::F64 ? std::bit_cast<int64_t>(number) : std::bit_cast<int32_t>(static_cast<float>(number)));
}

Writer::Value Writer::truths(Reg mask) {
  if (mask == kNoReg) return {vector_of("i1"), "splat (i1 true)"};
  if (at(mask).type == Type::Scalar) return compare("icmp ne", value(mask), constant(Type::Scalar, 0));
  return cpu_.has_mask_registers ? value(mask) : compare("icmp slt", value(mask), constant(Type::Mask, 0));
}

Writer::Value Writer::any_of(const Value& truths) {
  const std::string bits = fmt::format("i{}", kernel_.lanes);
  return compare("icmp ne", cast("bitcast", truths, bits), {bits, "0"});
}

Writer::Value Writer::mask_of(const Value& truths) { return cast("sext", truths, type_of(Type::Mask)); }

Writer::Value Writer::stack_slot(const std::string& type) {
  Value slot{"ptr", fmt::format("%v{}", names_++)};
  entry_ += fmt::format("  {} = alloca {}\n", slot.name, type);
  return slot;
}

Writer::Value Writer::compare(std::string_view how, const Value& a, const Value& b) {
  return emit(a.type.starts_with('<') ? vector_of("i1") : "i1", "{} {}, {}", how, a.typed(), b.name);
}

Writer::Value Writer::call(const std::string& type, const std::string& function, const Values& arguments) {
  declarations_.insert(fmt::format("declare {} @{}({})\n", type, function,
                                   join(arguments, [](const Value& each) { return each.type; })));
  const std::string text =
      fmt::format("call {} @{}({})", type, function, join(arguments, [](const Value& each) { return each.typed(); }));
  if (type != "void") return emit(type, "{}", text);
  line(text);
  return {};
}

Writer::Value Writer::intrinsic(std::string_view name, const Values& arguments) {
  return call(arguments.front().type, fmt::format("llvm.{}.{}", name, mangled(arguments.front().type)), arguments);
}

Writer::Value Writer::splat(const Value& element) {
  const std::string type = vector_of(element.type);
  const Value first = emit(type, "insertelement {} poison, {}, i32 0", type, element.typed());
  return emit(type, "shufflevector {}, {} poison, {} zeroinitializer", first.typed(), type, vector_of("i32"));
}

Writer::Value Writer::shuffle(const Value& a, const Value& b, const std::function<int(int)>& source) {
  return emit(a.type, "shufflevector {}, {}, {}", a.typed(), b.typed(),
              lanes_of("i32", [&](int lane) { return std::to_string(source(lane)); }).typed());
}

Writer::Value Writer::first_lane(const Value& vector) {
  const size_t space = vector.type.rfind(' ');
  return emit(vector.type.substr(space + 1, vector.type.size() - space - 2), "extractelement {}, i32 0",
              vector.typed());
}

}  // namespace tiercel::llvm
