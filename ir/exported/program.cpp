#include "ir/exported/program.h"

#include <iconv.h>

#include <algorithm>

#include "ir/exported/reader.h"
#include "ir/support/error.h"
#include "ir/support/join.h"
#include "ir/support/limits.h"
#include "ir/text/parser.h"

namespace tiercel {
namespace {

// The text form's annotations give no sizes to go by.
constexpr int64_t kExampleSize = 8;

Extent extent_named(const std::string& name, std::vector<FreeSize>& free_sizes) {
  const auto place = std::ranges::find(free_sizes, name, &FreeSize::name) - free_sizes.begin();
  if (place == std::ssize(free_sizes)) free_sizes.push_back({.name = name, .example = kExampleSize});
  return {0, 1, static_cast<int>(place)};
}

Port port_of(const Parameter& parameter, std::vector<FreeSize>& free_sizes) {
  const auto& [name, annotation] = parameter;
  switch (annotation.kind) {
    case Annotation::Kind::Absent: return {name};
    case Annotation::Kind::Int: return {name, Port::Kind::Number, DType::Int64, {extent_named(name, free_sizes)}};
    case Annotation::Kind::Float: return {name, Port::Kind::Number, DType::Float64};
    default: break;
  }
  Port port{name, Port::Kind::Tensor, annotation.dtype};
  for (const Annotation::Dim& dim : annotation.dims) {
    const auto* label = std::get_if<std::string>(&dim);
    port.extents.push_back(label ? extent_named(*label, free_sizes) : Extent{std::get<int64_t>(dim)});
  }
  return port;
}

}  // namespace

std::string Tree::label(size_t child) const {
  return child < keys.size() ? plain_text(keys[child]) : std::to_string(child);
}

bool is_archive(const InputFile& file) {
  return file.first_bytes(4).text() == "PK\x03\x04" || file.path().ends_with(".pt2");
}

std::string decode_text(const InputFile& file) {
  const std::string& path = file.path();
  if (file.size() > limits::kLongestText) {
    throw FileError(path,
                    fmt::format("this is not a .pt2 file, and it has {} bytes, where the limit for text is {} MiB",
                                file.size(), limits::kLongestText >> 20));
  }
  const Bytes bytes = file.first_bytes(file.size());
  const bool is_wide = bytes.text().starts_with("\xFF\xFE") || bytes.text().starts_with("\xFE\xFF");
  const char* encoding = is_wide ? "UTF-16" : "UTF-8";
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(opened) == -1)
    throw FileError(path, fmt::format("this system cannot decode {}", encoding));
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string text;
  char* in = reinterpret_cast<char*>(bytes.span.data());
  for (size_t unread = bytes.span.size(); unread > 0;) {
    std::array<char, 1 << 14> block{};
    char* out = block.data();
    size_t room = block.size();
    if (iconv(opened, &in, &unread, &out, &room) == SIZE_MAX && errno != E2BIG) {
      throw FileError(path, fmt::format("this is not a .pt2 file, and not a .tir file: it is not {} text at byte {}",
                                        encoding, bytes.span.size() - unread));
    }
    text.append(block.data(), out);
  }
  return text;
}

Program program_of(Graph graph) {
  Program program{.graph = std::move(graph), .arguments = {Tree::Kind::Dict}};
  for (const Parameter& parameter : program.graph.parameters) {
    program.inputs.push_back(port_of(parameter, program.free_sizes));
    program.arguments.keys.emplace_back(parameter.name);
    program.arguments.children.emplace_back();
  }
  program.positional = program.inputs.size();
  return program;
}

Program read_program(const InputFile& file) {
  if (is_archive(file)) return exported::read(file);
  const std::string text = decode_text(file);
  try {
    return program_of(parse(text));
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("{}, {}", file.path(), error.what()));
  }
}

std::string to_string(const Port& port, const std::vector<FreeSize>& free_sizes) {
  if (port.kind == Port::Kind::Any) return "anything";
  if (port.kind == Port::Kind::Number)
    return port.dtype == DType::Bool ? "bool" : is_float(port.dtype) ? "float" : "int";
  return fmt::format("{}[{}]", name_of(port.dtype), join(port.extents, [&](const Extent& extent) {
                       if (extent.free_size < 0) return std::to_string(extent.offset);
                       return fmt::format("{}{}{}", extent.scale == 1 ? "" : fmt::format("{}*", extent.scale),
                                          free_sizes[extent.free_size].name,
                                          extent.offset == 0 ? "" : fmt::format("{:+}", extent.offset));
                     }));
}

}  // namespace tiercel
