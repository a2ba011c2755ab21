// Turns live values into what the recorder works on, and writes the guards that later calls must pass in exchange.
#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>

#include "ir/builder/arg.h"
#include "runtime/recorder/guards.h"

namespace tiercel {

// What a segment's earlier recordings saw of its sizes and scalars, by access path. One that has changed is symbolic
// from then on, and two that have always been equal share a symbol.
class History {
 public:
  struct Entry {
    int64_t value = 0;
    bool symbolic = false;
    Fingerprint trail;  // of the label, and of every value seen
    int64_t recording = 0;
  };

  void declare_symbolic(const std::string& path, std::string_view label = {});
  void begin_recording();
  size_t size() const { return entries_.size(); }
  const Entry& observe(const std::string& path, int64_t value);

  // The nodes whose results the host has given other dtypes, sizes or strides than the recorder did.
  std::set<int> mispredicted;
  // Whether another segment has left what is at this path symbolic.
  std::function<bool(const std::string& path)> is_inherited = [](const std::string&) { return false; };

 private:
  std::unordered_map<std::string, Entry> entries_;
  int64_t recordings_ = 0;
};

class SegmentInputs {
 public:
  SegmentInputs(Builder& builder, const Assumptions& assumptions, History& history, Guards& guards)
      : builder_(builder), assumptions_(assumptions), history_(history), guards_(guards) {}

  Arg import_register(int id, const std::string& path, const Value& value);
  // A number that was read from data is symbolic from the first call.
  Arg import_element(int slot);
  Arg::List import_answers(int register_id, const Value& answers);
  // Nothing if the key is absent. Throws HostAccess, with a guard, if the use is not plain.
  std::optional<Arg> import(const Source& source);
  // Keeps other objects from being this one.
  void require_distinct(int object);

  const Bindings& bindings() const { return bindings_; }
  // By slot.
  const std::vector<TensorRef>& references() const { return references_; }

 private:
  enum class Role { Dimension, Scalar };

  std::string path_of(const Source& source) const;
  Arg import(const Value& value, Guard& guard);
  Arg import_literal(const Literal& literal, Guard& guard);
  ObjectRef import_object(const Value& value, Guard& guard);
  TensorRef import_tensor(const Tensor& tensor, Guard& guard);
  IntegerGuard import_integer(const std::string& path, int64_t value, Role role);
  int add_symbol(const std::string& path, int64_t value);

  Builder& builder_;
  const Assumptions& assumptions_;
  History& history_;
  Guards& guards_;
  Bindings bindings_;
  std::map<Fingerprint, Sym> symbols_;            // by trail
  std::unordered_map<const void*, int> objects_;  // by identity
  std::vector<TensorRef> references_;
};

}  // namespace tiercel
