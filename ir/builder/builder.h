// What op bodies are written against. It sees only metadata, and turns views and writes into a pure trace: each
// storage has a current version, which is a trace node, and a write makes a new one.
#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "ir/scalar/strides.h"
#include "ir/trace/trace.h"

namespace tiercel {

// A tensor as eager sees it. Each size is a constant, or is guarded to be at least 2.
struct TensorRef : Geometry {
  DType dtype = DType::Float32;
  Sym offset;
  int storage = 0;
  int identity = 0;       // equal for what eager would call one object
  bool detached = false;  // a view that autograd does not follow
  Device device;
  bool conjugated = false;  // its memory holds the conjugates of its elements
};

struct Complex {
  Expr real, imag;
};

// What a program takes for granted of the process that it runs in.
struct Setting {
  DType default_float = DType::Float32;
  // If it is a GPU, that is the only device, whichever the program names.
  Device device;
  // On a GPU, the host keeps the ops that need a library, or that wait for data.
  bool leans_on_host = false;
};

class State;

// Thrown by an op that must not share a trace with the ops before it.
struct NeedsNewSegment {};

class Builder {
 public:
  using Element = std::function<Expr(const Index&)>;
  using ComplexElement = std::function<Complex(const Index&)>;
  using Reduced = std::function<Expr(const Index& kept, const Index& window)>;

  struct Update {
    Index where;
    Expr value;
  };

  // If an offender is found the call raises. In the message, {0} is the offender and {1} the limit.
  struct Failure {
    ErrorKind kind;
    std::string message;
    Sym limit;
  };

  Builder(State& state, const Setting& setting, bool inputs_overlap)
      : state_(state), setting_(setting), device_(setting.device) {
    trace_.inputs_overlap = inputs_overlap;
  }

  // What torch.get_default_dtype() gives.
  DType default_float() const { return setting_.default_float; }
  const Setting& setting() const { return setting_; }

  // Of the op that is being recorded. A trace works on one device, so an op that would need another is Unsupported.
  Device device() const { return device_; }
  void set_device(Device device) { device_ = device; }
  void require_here(const TensorRef& tensor) const;
  // Whether the trace has work for a GPU so far.
  bool uses_gpu() const { return trace_.device.is_gpu(); }
  // For an op that a GPU leaves to a library.
  void require_libraries() const;

  // The running call's objects, and the numbers in its tensors.
  State& state() const { return state_; }

  // Arguments of the trace.
  int add_symbol(int64_t hint);
  TensorRef input(int slot, DType dtype, Geometry geometry, Device device);

  // Branches on a scalar expression, with a guard.
  bool holds(const Expr& condition);
  double pin(const Expr& real);

  // Reading. Views cost nothing.
  TensorRef view(const TensorRef& base, Geometry geometry, const Sym& offset);
  Expr load(const TensorRef& tensor, const Index& index, const Expr& mask = {}) const;
  // An element as a short formula of the integers that it was made from. Null unless those take a byte or less for each
  // of its `count` distinct elements.
  Expr decoding_of(const TensorRef& tensor, const Index& index, int64_t count) const;
  // Of a real tensor too. What reads, makes or writes an Expr is Unsupported for a complex tensor.
  Complex load_complex(const TensorRef& tensor, const Index& index, const Expr& mask = {}) const;
  // The memory of a complex tensor as a real one, with a last dimension of 2.
  TensorRef pairs_of(const TensorRef& tensor);
  bool is_input(const TensorRef& tensor) const { return storages_[tensor.storage].input >= 0; }
  // Of the input whose storage it has.
  int slot_of(const TensorRef& tensor) const { return trace_.nodes[storages_[tensor.storage].input].slot; }
  bool is_unwritten_input(const TensorRef& tensor) const {
    return version_of(tensor) == storages_[tensor.storage].input;
  }
  Sym storage_size(const TensorRef& tensor) const;
  bool covers_storage(const TensorRef& tensor) const;

  // New tensors. The strides must be dense, and are contiguous if omitted. Elements are cast to `dtype`.
  TensorRef map(DType dtype, Geometry geometry, const Element& element);
  TensorRef map_complex(DType dtype, const Geometry& geometry, const ComplexElement& element);
  // The caller assigns every element before any is read.
  TensorRef uninitialized(DType dtype, Geometry geometry);
  TensorRef reduce(Combine combine, DType dtype, Geometry geometry, const Sizes& window, const Reduced& element);
  TensorRef scan(Combine combine, DType dtype, const Sizes& sizes, int axis, const Element& element);
  TensorRef call(Routine routine, DType dtype, Geometry geometry, const std::vector<TensorRef>& operands,
                 const Expr& body = {});

  // Effects. An op makes its checks before its writes.
  void check(const Sizes& domain, const Element& is_bad, const Element& offender, Failure failure);
  void assign(const TensorRef& destination, const Element& element);
  // The same, but never as a Map, so the elements are sure to be in memory.
  void store(const TensorRef& destination, const Element& element);
  // `result` has the destination's sizes, and nothing else refers to it. The destination may be complex.
  void overwrite(const TensorRef& destination, const TensorRef& result);
  // In row-major order of the domain. Sums and products of 16-bit floats round once, at the end.
  void scatter(const TensorRef& destination, const Sizes& domain, Combine combine,
               const std::function<Update(const Index&)>& update);

  // Changes the metadata of a tensor itself, to that of one of its views. Returns the changed tensor.
  TensorRef restride(const TensorRef& tensor, const TensorRef& view);

  // For the recorder.
  // The tensor itself, or what its metadata has been changed to.
  const TensorRef& current(const TensorRef& tensor) const;
  bool inputs_overlap() const { return trace_.inputs_overlap; }
  bool has_restrided() const { return !restrided_.empty(); }
  // A store to an object, which must land even if a later check fails.
  void note_store() { has_stores_ = true; }
  void set_origin(Site site) { origin_ = {std::make_shared<const Site>(std::move(site))}; }
  int version_of(const TensorRef& tensor) const { return storages_[tensor.storage].version; }
  // The slots of the inputs written so far, in order of first write.
  const std::vector<int>& written_inputs() const { return written_; }
  // Eager bumps the version of whatever an op's schema says that it writes, even if no element changes.
  void bump_version(const TensorRef& tensor);
  const std::vector<int>& bumped_inputs() const { return bumped_; }
  const std::vector<Expr>& scalar_conditions() const { return scalar_conditions_; }
  Trace finish(std::vector<int> outputs) &&;

 private:
  struct Storage {
    int version;
    int input;  // the Input node, or -1
    bool is_bumped = false;
  };

  void claim_device();
  TraceNode new_node(TraceNode::Kind kind, DType dtype, Geometry& geometry);
  TensorRef add_tensor(TraceNode node, Geometry geometry);
  bool may_read(const Expr& x, int version) const;
  void add_scatter(const TensorRef& destination, const Sizes& domain, Combine combine, bool distinct,
                   const std::function<Update(const Index&)>& update);
  void scatter_in_float32(const TensorRef& destination, const Sizes& domain, Combine combine,
                          const std::function<Update(const Index&)>& update);
  void set_version(const TensorRef& tensor, int version);

  State& state_;
  Setting setting_;
  Device device_;
  bool has_device_ = false;  // the trace has
  Trace trace_;
  std::vector<Storage> storages_;
  std::vector<int64_t> hints_;
  std::vector<Expr> scalar_conditions_;
  std::vector<int> written_, bumped_;
  std::unordered_set<Fingerprint, Fingerprint::Hash> checks_made_;
  std::unordered_map<int, TensorRef> restrided_;  // by identity
  // By the node that interleaves them. Reading a part goes straight to its own node, so most pairs are never formed.
  std::unordered_map<int, std::array<int, 2>> parts_;
  bool has_stores_ = false;
  int identities_ = 0;
  Sites origin_;
};

}  // namespace tiercel
