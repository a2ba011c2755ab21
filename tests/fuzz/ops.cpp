// Bytes as the choices in writing a short .tir function. Each call fits its op's schema, so it reaches the op's body,
// and most of its arguments are plausible, so that an absurd one gets past the checks of the others.
#include <algorithm>
#include <cstdlib>

#include "ir/ops/op.h"
#include "ir/support/join.h"
#include "ir/text/parser.h"
#include "tests/fuzz/exercise.h"

namespace tiercel::fuzz {
namespace {

using Words = std::initializer_list<std::string_view>;

// Most ops are elementwise. Those that take sizes, dimensions or counts come up more often.
std::vector<const Op*> weighted_ops() {
  const auto is_integer = [](const Formal& formal) { return formal.type == "int" || formal.type == "SymInt"; };
  std::vector<const Op*> ops;
  for (const Op& op : all_ops())
    ops.insert(ops.end(), 1 + 6 * std::ranges::count_if(op.schema.formals, is_integer), &op);
  return ops;
}

class Writer {
 public:
  explicit Writer(std::string_view choices) : choices_(choices) {}

  std::string function() {
    const Op* op = &any_op();
    usual_dtype_ = one_in(2) ? dtype() : "float32";
    usual_sizes_ = sizes(below(6));
    // Pooling and resizing take a batch, channels, and one setting for each other dimension.
    usual_length_ = 1 + below(3);
    if (const size_t digit = op->name.find_first_of("123"); digit != std::string::npos && !one_in(8)) {
      usual_length_ = op->name[digit] - '0';
      usual_sizes_ = sizes(usual_length_ + 2);
      if (op->name.find("_pad") != std::string::npos) usual_length_ *= 2;
    } else if (op->name.find("convolution") != std::string::npos) {
      usual_sizes_ = sizes(usual_length_ + 2);
    }
    for (int count = 1;; ++count, op = &any_op()) {
      const std::string call = call_of(*op);
      body_ += fmt::format("  r{} = {}\n", results_++, call);
      if (choices_.empty() || count == 3 || !one_in(3)) break;
    }
    return fmt::format("def f(n: int, k: float{}):\n{}  return r{}\n", parameters_, body_, results_ - 1);
  }

 private:
  // When the bytes run out, each choice is the first, which is the most plausible.
  size_t below(size_t count) {
    if (choices_.empty()) return 0;
    const auto byte = static_cast<unsigned char>(choices_.front());
    choices_.remove_prefix(1);
    return byte % count;
  }
  bool one_in(size_t count) { return below(count) == count - 1; }
  std::string any(Words words) { return std::string(words.begin()[below(words.size())]); }

  const Op& any_op() {
    static const std::vector<const Op*> kOps = weighted_ops();
    const size_t low = below(256);
    return *kOps[(low + 256 * below(256)) % kOps.size()];
  }

  std::string dtype() {
    return any({"float32", "int64", "bool", "float64", "bfloat16", "float16", "int32", "int16", "int8", "uint8"});
  }

  std::string absurd_integer() {
    return any({"63", "65", "2147483647", "2147483648", "4294967297", "1099511627776", "2305843009213693952",
                "4611686018427387904", "9223372036854775806", "9223372036854775807", "-2147483649",
                "-4611686018427387904", "-9223372036854775807", "-9223372036854775808", "n * 576460752303423488"});
  }

  std::string integer() {
    return one_in(7) ? absurd_integer() : any({"1", "0", "2", "1", "-1", "3", "0", "2", "4", "-2", "n", "n - 8", "-7"});
  }

  std::string real() {
    return any({"0.5", "1.0", "2.0", "0.0", "-1.5", "k", "1e-300", "1e19", "1e300", "-inf", "nan"});
  }

  std::string size() { return any({"2", "3", "1", "4", "2", "3", "1", "0", "s"}); }

  std::vector<std::string> sizes(size_t rank) {
    std::vector<std::string> all(rank);
    for (std::string& each : all) each = size();
    return all;
  }

  std::string tensor(std::string_view name) {
    if (results_ > 0 && !one_in(3)) return fmt::format("r{}", below(results_));
    std::string type = name.find("ind") != std::string_view::npos || name == "target" ? "int64"
                       : name == "mask" || name == "condition"                        ? "bool"
                                                                                      : usual_dtype_;
    if (one_in(12)) type = dtype();
    std::vector<std::string> dims = usual_sizes_;
    if (const size_t way = below(8); way == 7) {
      dims = sizes(below(6));
    } else if (way > 4 && !dims.empty()) {
      dims = {dims[below(dims.size())]};
    } else if (way == 4 && !dims.empty()) {
      dims[below(dims.size())] = size();
    }
    std::string own = fmt::format("x{}", tensors_++);
    // A view of one element may have any sizes, and takes no memory.
    const bool is_stretched = !dims.empty() && one_in(10);
    std::vector<std::string> stretched(dims.size(), "-1");
    if (is_stretched) {
      const size_t dim = below(dims.size());
      dims[dim] = "1";
      stretched[dim] = absurd_integer();
    }
    parameters_ += fmt::format(", {}: {}[{}]", own, type, dims.empty() ? "()" : join(dims, std::identity()));
    if (is_stretched) return fmt::format("{}.expand([{}])", own, join(stretched, std::identity()));
    if (!one_in(10)) return own;
    return own + any({".T", "[..., ::2]", "[..., 1:]", ".clone()", "[(None,) * 58]", "[(..., ) + (None,) * 59]"});
  }

  std::string text() {
    return any({"'none'",     "'mean'",      "'sum'",       "'floor'",    "'trunc'",  "'tanh'",
                "'constant'", "'reflect'",   "'replicate'", "'circular'", "'same'",   "'valid'",
                "'prod'",     "'amax'",      "'add'",       "'ij'",       "'xy'",     "'left'",
                "'right'",    "'ij,jk->ik'", "'...i,...i'", "'ii->i'",    "'i...->'", "''"});
  }

  std::string item(const Formal& formal) {
    const std::string& type = formal.type;
    if (formal.optional && one_in(4)) return "None";
    if (type == "Tensor") return one_in(32) ? integer() : tensor(formal.name);
    if (type == "int" || type == "SymInt") return integer();
    if (type == "float") return real();
    if (type == "Scalar") return one_in(2) ? real() : integer();
    if (type == "bool") return any({"False", "True"});
    if (type == "ScalarType") return dtype();
    if (type == "str") return text();
    if (type == "MemoryFormat")
      return any({"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"});
    if (type == "Layout") return "strided";
    if (type == "Device") return "cpu";
    return anything();
  }

  std::string anything() {
    switch (below(8)) {
      case 0: return tensor("");
      case 1: return real();
      case 2: return list_of({.type = "Any"});
      case 3: return fmt::format("builtins.list({})", list_of({.type = "int"}));
      case 4: return any({"None", "True", "...", "'a'", "{1: 2}", "builtins.slice(None, n, 2)"});
      default: return integer();
    }
  }

  std::string list_of(const Formal& formal) {
    std::string items;
    for (size_t count = one_in(4) ? below(7) : usual_length_; count > 0; --count) items += item(formal) + ", ";
    return "(" + items + ")";
  }

  std::string call_of(const Op& op) {
    std::vector<std::string> arguments;
    for (const Formal& formal : op.schema.formals) {
      if (formal.default_value && !one_in(formal.keyword_only ? 4 : 2)) continue;
      const bool is_none = formal.is_list && formal.optional && one_in(3);
      arguments.push_back(formal.name + "=" + (is_none ? "None" : formal.is_list ? list_of(formal) : item(formal)));
    }
    return fmt::format("{}({})", op.name, join(arguments, std::identity()));
  }

  std::string_view choices_;
  std::string usual_dtype_, parameters_, body_;
  std::vector<std::string> usual_sizes_;
  size_t usual_length_ = 0, tensors_ = 0, results_ = 0;
};

}  // namespace
}  // namespace tiercel::fuzz

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace tiercel;
  const std::string source = fuzz::Writer({data, size}).function();
  if (std::getenv("TIERCEL_FUZZ_SHOW")) fmt::print(stderr, "{}", source);
  Graph graph;
  if (fuzz::attempt([&] { graph = parse(source); })) fuzz::call_briefly(program_of(std::move(graph)));
  return 0;
}
