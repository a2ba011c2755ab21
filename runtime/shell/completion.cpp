#include "runtime/shell/completion.h"

#include <algorithm>
#include <filesystem>

#include "ir/ops/op.h"
#include "runtime/shell/builtins.h"
#include "runtime/shell/colon_commands.h"

namespace tiercel {
namespace {

using Words = std::set<std::string>;

// The start of the name that ends at `end`.
size_t name_before(const std::string& line, size_t end) {
  const auto is_letter = [](unsigned char c) { return std::isalnum(c) || c == '_' || c >= 0x80; };
  while (end > 0 && is_letter(line[end - 1])) --end;
  return end;
}

Words paths_like(const std::string& word) {
  const std::string folder = word.substr(0, word.rfind('/') + 1);
  Words paths;
  std::error_code error;
  for (std::filesystem::directory_iterator each(folder.empty() ? "." : folder, error), end; !error && each != end;
       each.increment(error)) {
    std::error_code gone;
    paths.insert(folder + each->path().filename().string() + (each->is_directory(gone) ? "/" : ""));
  }
  return paths;
}

Words ops_in(std::initializer_list<std::string_view> namespaces) {
  Words names;
  for (const Op& op : all_ops()) {
    const size_t start = op.name.find('.') + 1;
    const std::string name = op.name.substr(start, op.name.find('.', start) - start);
    if (!name.starts_with('_') && std::ranges::count(namespaces, op.name.substr(0, start - 1)) > 0) names.insert(name);
  }
  return names;
}

Words keys_of(const Object& object) {
  Words names;
  for (const Value& key : object.keys()) {
    if (key.literal()) names.insert(plain_text(*key.literal()));
  }
  return names;
}

// Of the variable or the field whose name ends at `end`. Finding it runs no code.
std::optional<Value> value_before(const Session& session, const std::string& line, size_t end) {
  const size_t start = name_before(line, end);
  const Literal name = line.substr(start, end - start);
  if (start == 0 || line[start - 1] != '.') return session.variables().find(Access::Item, name);
  const std::optional<Value> owner = value_before(session, line, start - 1);
  const Object* object = owner ? owner->object() : nullptr;
  const bool has_fields =
      object && object->kind() == ObjectKind::Instance && object->is_plain(Access::Attribute, name, Object::Use::Read);
  return has_fields ? object->find(Access::Attribute, name) : std::nullopt;
}

Words members_of(const std::optional<Value>& value) {
  if (value && value->object())
    return value->object()->kind() == ObjectKind::Instance ? keys_of(*value->object()) : ops_in({"method"});
  Words names = ops_in({"aten"});
  names.insert({"shape", "ndim", "dtype", "T", "size", "numel"});
  return names;
}

}  // namespace

Completions complete(const Session& session, const std::string& line) {
  size_t start = name_before(line, line.size());
  Words words;
  const bool is_in_string = std::ranges::count(line, '"') % 2 == 1;
  if (line.starts_with(':') && start == 1) {
    start = 0;
    std::ranges::copy(Commands::names(), std::inserter(words, words.end()));
  } else if (is_in_string || line.starts_with(":load ") || line.starts_with(":save ")) {
    start = (is_in_string ? line.rfind('"') : line.find(' ')) + 1;
    words = paths_like(line.substr(start));
  } else if (line.starts_with(":tier ")) {
    words = {"auto", "interpreter", "baseline", "optimized"};
  } else if (start > 0 && line[start - 1] == '.') {
    words = members_of(value_before(session, line, start - 1));
  } else {
    if (!line.starts_with(':') || line.starts_with(":time ") || line.starts_with(":profile ")) {
      words = ops_in({"aten", "builtins"});
      words.merge(keys_of(session.variables()));
      for (const auto& [name, builtin] : builtins()) words.insert(name);
      for (const DTypeFacts& row : kDTypes) words.emplace(row.name);
    }
    for (const auto& [name, model] : session.functions()) words.insert(name);
  }
  std::erase_if(words,
                [&](const std::string& word) { return !word.starts_with(std::string_view(line).substr(start)); });
  return {start, {words.begin(), words.end()}};
}

}  // namespace tiercel
