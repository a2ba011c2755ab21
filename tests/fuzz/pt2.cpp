// A sound archive around damaged members. The input is one JSON object that has each member by name, as a string or as
// JSON, and it is changed a value at a time so that it stays JSON.
#include <random>

#include "ir/support/json.h"
#include "tests/fuzz/exercise.h"
#include "tests/zip_writer.h"

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);

namespace tiercel::fuzz {
namespace {

constexpr auto kNumbers =
    std::to_array<int64_t>({0, 1, 2, 3, 4, 5, 7, 13, -1, -2, 64, 65, INT32_MAX, INT32_MIN, int64_t{1} << 32,
                            int64_t{1} << 55, int64_t{1} << 62, INT64_MAX, INT64_MIN});

std::string dumped(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string mutated(std::string text) {
  const size_t size = text.size();
  text.resize(size + 32);
  text.resize(LLVMFuzzerMutate(text.data(), size, text.size()));
  return text;
}

class Mutator {
 public:
  Mutator(Json& root, unsigned seed) : random_(seed) {
    for (Json& member : root) gather(member, "");
  }

  void change_one() {
    if (places_.empty()) return;
    const Place place = any(places_);
    Json& value = *place.value;
    const size_t way = below(8);
    if (way == 0) {
      value = Json(*any(places_).value);
    } else if (way < 4) {
      // What another place holds under the same key is likely to make sense here.
      std::erase_if(places_, [&](const Place& other) { return other.key != place.key; });
      value = Json(*any(places_).value);
    } else if (value.is_structured() && !value.empty()) {
      change_items(value);
    } else if (value.is_string()) {
      change_text(value.get_ref<std::string&>());
    } else if (value.is_boolean()) {
      value = !value.get<bool>();
    } else {
      value = below(8) == 0 ? Json(any(kNumbers) * 1e10) : Json(any(kNumbers));
    }
  }

 private:
  struct Place {
    Json* value;
    std::string_view key;  // an item of an array has the array's
  };

  size_t below(size_t count) { return random_() % count; }
  template <typename Items>
  Items::value_type any(const Items& items) {
    return items[below(items.size())];
  }

  void gather(Json& value, std::string_view key) {
    places_.push_back({&value, key});
    if (!value.is_structured()) return;
    for (auto item = value.begin(); item != value.end(); ++item)
      gather(*item, value.is_object() ? std::string_view(item.key()) : key);
  }

  void change_items(Json& items) {
    const auto chosen = std::next(items.begin(), static_cast<ptrdiff_t>(below(items.size())));
    if (below(3) == 0) return void(items.erase(chosen));
    if (items.is_array()) return void(items.insert(chosen, Json(items[below(items.size())])));
    const std::string key = below(2) == 0 ? mutated(chosen.key()) : std::string(any(places_).key);
    Json held = std::move(*chosen);
    items.erase(chosen);
    items[key] = std::move(held);
  }

  // The nesting of arguments and results is JSON inside a string.
  void change_text(std::string& text) {
    Json inner = text.starts_with('[') ? Json::parse(text, nullptr, false) : Json();
    if (!inner.is_array()) return void(text = mutated(text));
    Mutator(inner, random_()).change_one();
    text = dumped(inner);
  }

  std::minstd_rand random_;
  std::vector<Place> places_;
};

}  // namespace
}  // namespace tiercel::fuzz

using namespace tiercel;

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  Json members = Json::parse(data, data + size, nullptr, false);
  if (!members.is_object()) return size;
  fuzz::Mutator(members, seed).change_one();
  const std::string text = fuzz::dumped(members);
  return text.size() <= most ? text.copy(data, most) : size;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const Json by_name = Json::parse(data, data + size, nullptr, false);
  if (!by_name.is_object()) return -1;
  std::vector<ZipMember> members;
  for (const auto& [name, member] : by_name.items())
    members.push_back({name, member.is_string() ? member.get<std::string>() : fuzz::dumped(member)});
  Program program;
  if (fuzz::attempt([&] { program = read_program({"fuzz.pt2", bytes_holding(zip_of(members))}); }))
    fuzz::call_briefly(std::move(program));
  return 0;
}
