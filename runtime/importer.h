// Turns live values into what the recorder works on, and writes the guards that later calls must pass in exchange.
#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "ir/arg.h"
#include "runtime/guards.h"

namespace tiercel {

// What a segment's earlier recordings saw of its sizes and scalars, by access path. One that has changed is symbolic
// from then on, and two that have always been equal share a symbol.
class History {
 public:
  struct Entry {
    int64_t value = 0;
    bool symbolic = false;
    Fingerprint trail;  // of the label, and of every value seen
    int recording = 0;
  };

  void declare_symbolic(const std::string& path, std::string_view label = {});
  void begin_recording() { ++recordings_; }
  const Entry& observe(const std::string& path, int64_t value);

 private:
  std::unordered_map<std::string, Entry> entries_;
  int recordings_ = 0;
};

class Importer {
 public:
  Importer(Builder& builder, History& history, Guards& guards)
      : builder_(builder), history_(history), guards_(guards) {}

  Arg import(int register_id, const std::string& path, const Value& value);
  // The number in an input of one element. It is data, so it is symbolic from the first call.
  Arg import_item(int slot);
  // By slot.
  const std::vector<const Tensor*>& tensors() const { return tensors_; }
  const std::vector<TensorRef>& references() const { return references_; }

 private:
  enum class Role { Dimension, Scalar };

  Arg import(const Value& value, Guard& guard);
  Arg import_literal(const Literal& literal, Guard& guard);
  TensorRef import_tensor(const Tensor& tensor, Guard& guard);
  IntegerGuard import_integer(const std::string& path, int64_t value, Role role);
  int add_symbol(const std::string& path, int64_t value);

  Builder& builder_;
  History& history_;
  Guards& guards_;
  std::map<Fingerprint, Sym> symbols_;  // by trail
  std::vector<const Tensor*> tensors_;
  std::vector<TensorRef> references_;
};

}  // namespace tiercel
