// Lists, dicts and instances. A host implements this for its own, so that guards and effects serve those too.
#pragma once

#include <optional>

#include "runtime/values/value.h"

namespace tiercel {

class Object {
 public:
  enum class Use : uint8_t { Read, Store, StoreTensor };

  virtual ~Object() = default;

  virtual ObjectKind kind() const = 0;
  // Equal for two handles on one object.
  virtual const void* identity() const { return this; }
  // Whether the use does just what it would do to a table, so that it can be guarded and replayed. A property does not.
  virtual bool is_plain(Access access, const Literal& key, Use use) const = 0;

  // The rest need a plain use. A list's key is an int that counts from the start.
  virtual std::optional<Value> find(Access access, const Literal& key) const = 0;
  virtual void store(Access access, const Literal& key, Value value) = 0;
  virtual void erase(Access access, const Literal& key) = 0;
  virtual void insert(int64_t index, Value value) = 0;
  // Of a list or a dict.
  virtual int64_t size() const = 0;
  // Of a dict, or the names of an instance's own fields, in order.
  virtual Value::List keys() const = 0;
};

// Each key with its value. A list's keys are its indices.
std::vector<std::pair<Literal, Value>> items_of(const Object& object);

// An empty object of Tiercel's own.
std::shared_ptr<Object> make_object(ObjectKind kind);

}  // namespace tiercel
