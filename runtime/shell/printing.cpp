#include "runtime/shell/printing.h"

#include <algorithm>
#include <cmath>

#include "ir/support/join.h"
#include "runtime/values/object.h"
#include "runtime/values/transfer.h"

namespace tiercel {
namespace {

constexpr int64_t kMostShownWhole = 1000, kEdgeItems = 3, kGap = -1;
constexpr size_t kLineWidth = 80, kDeepestShown = 20;
constexpr int kDecimals = 4;

class TensorPrinter {
 public:
  TensorPrinter(const TensorData& tensor, Device device)
      : tensor_(tensor), device_(device), is_abridged_(tensor.numel() > kMostShownWhole) {
    if (tensor.numel() > 0) collect(0, 0);
    spell();
  }

  std::string text() {
    constexpr std::string_view kOpening = "tensor(";
    const bool is_plain = tensor_.dtype == DType::Float32 ||
                          ((tensor_.dtype == DType::Int64 || tensor_.dtype == DType::Bool) && !words_.empty());
    std::string text = std::string(kOpening) + (words_.empty() ? "[]" : block(0, kOpening.size()));
    if (is_abridged_ || (words_.empty() && tensor_.sizes.size() > 1))
      text += fmt::format(", shape=({}{})", join(tensor_.sizes, [](int64_t size) { return std::to_string(size); }),
                          tensor_.sizes.size() == 1 ? "," : "");
    if (device_.is_gpu()) text += fmt::format(", device='{}'", name_of(device_));
    return text + (is_plain ? ")" : fmt::format(", dtype={})", name_of(tensor_.dtype)));
  }

 private:
  std::vector<int64_t> shown(size_t dim) const {
    const int64_t size = tensor_.sizes[dim];
    std::vector<int64_t> indices;
    for (int64_t index = 0; index < size; ++index) {
      const bool skips = is_abridged_ && index == kEdgeItems && size > 2 * kEdgeItems;
      indices.push_back(skips ? kGap : index);
      if (skips) index = size - kEdgeItems - 1;
    }
    return indices;
  }

  void collect(size_t dim, int64_t offset) {
    if (dim == tensor_.sizes.size()) {
      const Literal element = element_at(tensor_, offset);
      const auto* z = std::get_if<ComplexNumber>(&element);
      return z ? void(elements_.insert(elements_.end(), {z->real, z->imag})) : elements_.push_back(element);
    }
    for (const int64_t index : shown(dim)) {
      if (index != kGap) collect(dim + 1, offset + index * tensor_.strides[dim]);
    }
  }

  // All in one notation, with as few decimals as the most exacting needs, and to one width.
  void spell() {
    double least = HUGE_VAL, most = 0;
    int decimals = 0;
    for (const Literal& element : elements_) {
      const auto* real = std::get_if<double>(&element);
      if (!real || !std::isfinite(*real) || *real == 0) continue;
      least = std::min(least, std::abs(*real));
      most = std::max(most, std::abs(*real));
      const std::string fixed = fmt::format("{:.{}f}", *real, kDecimals);
      decimals = std::max(decimals, static_cast<int>(fixed.find_last_not_of('0') - fixed.find('.')));
    }
    const bool is_scientific = most >= 1e8 || least < 1e-4;
    for (const Literal& element : elements_) {
      const auto* real = std::get_if<double>(&element);
      words_.push_back(!real || !std::isfinite(*real) ? to_string(element)
                       : is_scientific                ? fmt::format("{:.{}e}", *real, kDecimals)
                                       : fmt::format("{:.{}f}{}", *real, decimals, decimals == 0 ? "." : ""));
    }
    if (is_complex(tensor_.dtype)) join_parts();
    size_t width = 0;
    for (const std::string& word : words_) width = std::max(width, word.size());
    for (std::string& word : words_) word.insert(0, width - word.size(), ' ');
  }

  void join_parts() {
    for (size_t i = 0; 2 * i < words_.size(); ++i) {
      const std::string& imag = words_[2 * i + 1];
      words_[i] = fmt::format("{}{}{}j", words_[2 * i], imag.starts_with('-') ? "" : "+", imag);
    }
    words_.resize(words_.size() / 2);
  }

  std::string block(size_t dim, size_t indent) {
    if (dim == tensor_.sizes.size()) return words_[next_++];
    const size_t inner_dims = tensor_.sizes.size() - dim - 1;
    std::string text;
    size_t column = indent + 1;
    for (const int64_t index : shown(dim)) {
      const std::string item = index == kGap ? "..." : block(dim + 1, indent + 1);
      if (!text.empty() && (inner_dims > 0 || column + item.size() + 4 > kLineWidth)) {
        text += "," + std::string(std::max<size_t>(inner_dims, 1), '\n') + std::string(column = indent + 1, ' ');
      } else if (!text.empty()) {
        text += ", ";
        column += 2;
      }
      text += item;
      column += item.size();
    }
    return "[" + text + "]";
  }

  const TensorData& tensor_;
  Device device_;  // of the tensor that it is a copy of
  bool is_abridged_;
  std::vector<Literal> elements_;
  std::vector<std::string> words_;
  size_t next_ = 0;
};

std::string indented(const std::string& text, size_t spaces) {
  std::string result;
  for (const char c : text) result.append(result.ends_with('\n') && c != '\n' ? spaces : 0, ' ') += c;
  return result;
}

// On one line if they fit, and otherwise each on its own.
std::string enclosed(const std::string& opening, const std::vector<std::string>& items, std::string_view closing) {
  std::string text = join(items, std::identity());
  if (text.find('\n') != std::string::npos || (text.size() > kLineWidth && text.size() > 12 * items.size()))
    text = indented(join(items, std::identity(), ",\n"), opening.size());
  return opening + text += closing;
}

// `open` has the containers that it is inside.
std::string repr(const Value& value, std::vector<const void*>& open) {
  if (value.tensor()) return TensorPrinter(*readable(**value.tensor()), (*value.tensor())->device).text();
  if (!value.list() && !value.object()) return describe(value);
  const Object* object = value.object();
  const void* identity = object ? object->identity() : &value;
  if (open.size() == kDeepestShown || std::ranges::count(open, identity) > 0) return "...";
  open.push_back(identity);
  std::vector<std::string> items;
  for (const Value& item : object ? Value::List() : *value.list()) items.push_back(repr(item, open));
  for (const auto& [key, item] : object ? items_of(*object) : std::vector<std::pair<Literal, Value>>()) {
    const std::string label = object->kind() == ObjectKind::List   ? ""
                              : object->kind() == ObjectKind::Dict ? to_string(key) + ": "
                                                                   : plain_text(key) + "=";
    items.push_back(label + indented(repr(item, open), label.size()));
  }
  open.pop_back();
  if (!object) return enclosed("(", items, items.size() == 1 ? ",)" : ")");
  if (object->kind() == ObjectKind::Instance) return enclosed("object(", items, ")");
  return object->kind() == ObjectKind::List ? enclosed("[", items, "]") : enclosed("{", items, "}");
}

}  // namespace

std::string repr(const Value& value) {
  std::vector<const void*> open;
  return repr(value, open);
}

std::string signature_of(const Model& model, std::string_view name) {
  const Program& program = model.program();
  const auto show = [&](const Port& port) {
    return port.kind == Port::Kind::Any ? port.name : port.name + ": " + to_string(port, program.free_sizes);
  };
  std::string text = fmt::format("{}({})", name, join(program.inputs, show));
  if (program.is_exported) text += fmt::format(" -> ({})", join(program.outputs, show));
  for (const FreeSize& size : program.free_sizes) {
    if (size.least > 0 || size.most < INT64_MAX)
      text += fmt::format(", {}{}{}", size.least > 0 ? fmt::format("{} <= ", size.least) : "", size.name,
                          size.most < INT64_MAX ? fmt::format(" <= {}", size.most) : "");
  }
  return text;
}

}  // namespace tiercel
