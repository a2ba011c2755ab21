#include "runtime/values/object.h"

#include <algorithm>

#include "ir/support/error.h"

namespace tiercel {
namespace {

class NativeObject : public Object {
 public:
  explicit NativeObject(ObjectKind kind) : kind_(kind) {}

  // A loop can nest objects deeper than the stack would hold, so the outermost frees those inside it one by one.
  ~NativeObject() override {
    thread_local NativeObject* outermost = nullptr;
    if (outermost) {
      outermost->take_values_of(*this);
      return;
    }
    outermost = this;
    while (!values_.empty()) {
      const Value last = std::move(values_.back());
      values_.pop_back();
    }
    outermost = nullptr;
  }

  ObjectKind kind() const override { return kind_; }

  bool is_plain(Access access, const Literal& /*key*/, Use /*use*/) const override {
    return (access == Access::Attribute) == (kind_ == ObjectKind::Instance);
  }

  std::optional<Value> find(Access /*access*/, const Literal& key) const override {
    const int64_t place = place_of(key);
    return place >= 0 && place < size() ? std::optional(values_[place]) : std::nullopt;
  }

  void store(Access /*access*/, const Literal& key, Value value) override {
    if (kind_ != ObjectKind::List && place_of(key) == size()) {
      keys_.push_back(key);
      values_.emplace_back();
    }
    values_[checked_place_of(key)] = std::move(value);
  }

  void erase(Access /*access*/, const Literal& key) override {
    const int64_t place = checked_place_of(key);
    values_.erase(values_.begin() + place);
    if (kind_ != ObjectKind::List) keys_.erase(keys_.begin() + place);
  }

  void insert(int64_t index, Value value) override {
    values_.insert(values_.begin() + std::clamp<int64_t>(index, 0, size()), std::move(value));
  }

  int64_t size() const override { return std::ssize(values_); }

  Value::List keys() const override {
    Value::List keys;
    for (const Literal& key : keys_) keys.push_back({key});
    return keys;
  }

 private:
  void take_values_of(NativeObject& other) noexcept {
    try {
      values_.insert(values_.end(), std::move_iterator(other.values_.begin()), std::move_iterator(other.values_.end()));
    } catch (const std::bad_alloc&) {
      other.values_.clear();
    }
  }

  int64_t place_of(const Literal& key) const {
    return kind_ == ObjectKind::List ? std::get<int64_t>(key) : std::ranges::find(keys_, key) - keys_.begin();
  }

  int64_t checked_place_of(const Literal& key) const {
    const int64_t place = place_of(key);
    if (place < 0 || place >= size()) fail(ErrorKind::Index, "{} has no item {}", name_of(kind_), to_string(key));
    return place;
  }

  ObjectKind kind_;
  std::vector<Literal> keys_;
  Value::List values_;
};

}  // namespace

std::vector<std::pair<Literal, Value>> items_of(const Object& object) {
  Value::List keys = object.kind() == ObjectKind::List ? Value::List() : object.keys();
  while (object.kind() == ObjectKind::List && std::ssize(keys) < object.size())
    keys.push_back({Literal(std::ssize(keys))});
  std::vector<std::pair<Literal, Value>> items;
  for (const Value& key : keys) {
    const Access access = object.kind() == ObjectKind::Instance ? Access::Attribute : Access::Item;
    if (std::optional<Value> value = key.literal() ? object.find(access, *key.literal()) : std::nullopt)
      items.emplace_back(*key.literal(), std::move(*value));
  }
  return items;
}

std::shared_ptr<Object> make_object(ObjectKind kind) { return std::make_shared<NativeObject>(kind); }

}  // namespace tiercel
