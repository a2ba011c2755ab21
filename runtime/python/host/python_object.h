// Python's lists, dicts and instances, as objects that guards read and effects store to.
#pragma once

#include "runtime/python/host/torch_host.h"

namespace tiercel::python {

class PythonObject : public Object {
 public:
  PythonObject(nb::handle object, const TorchHost& host);

  const nb::object& object() const { return object_; }

  ObjectKind kind() const override { return kind_; }
  const void* identity() const override { return object_.ptr(); }
  bool is_plain(Access access, const Literal& key, Use use) const override;
  std::optional<Value> find(Access access, const Literal& key) const override;
  void store(Access access, const Literal& key, Value value) override;
  void erase(Access access, const Literal& key) override;
  void insert(int64_t index, Value value) override;
  int64_t size() const override { return static_cast<int64_t>(nb::len(object_)); }
  Value::List keys() const override;

 private:
  bool is_plain_attribute(const nb::object& name, Use use) const;

  nb::object object_;
  const TorchHost& host_;
  ObjectKind kind_ = ObjectKind::Instance;
};

}  // namespace tiercel::python
