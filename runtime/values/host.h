// What Tiercel asks of the program it runs in. This base class is the host of a plain C++ program; Python's overrides
// it so that PyTorch allocates whatever PyTorch will see, and runs the ops that Tiercel lacks.
#pragma once

#include <functional>
#include <string>

#include "ir/graph/graph.h"
#include "ir/support/error.h"
#include "runtime/values/generator.h"
#include "runtime/values/object.h"

namespace tiercel {

// Remembers a tensor as it was, without keeping it alive.
class Watch {
 public:
  virtual ~Watch() = default;
  virtual bool is(const Tensor& tensor) const = 0;
  // Whether it still exists, and has had no write that the host counts.
  virtual bool is_current() const = 0;
};

// Another way to see a tensor's memory: as pairs of reals, as complex numbers, or as their conjugates.
enum class Reinterpretation : uint8_t { Real, Complex, Conjugate };

// Whether results must have the same bits on every run. As in PyTorch, an op that cannot give that warns, or raises.
enum class Determinism : uint8_t { Off, Preferred, Required };

class Host {
 public:
  using Keywords = std::vector<std::pair<std::string, Value>>;

  virtual ~Host() = default;

  // The strides are dense, unless the host has ops.
  virtual Tensor allocate(DType dtype, const Dims& sizes, const Dims& strides, Device device);
  // The CUstream that a GPU's work goes to, and that its memory is had and freed on.
  virtual void* stream(Device /*device*/) { return nullptr; }
  // A tensor over memory that lasts as long as `owner` does.
  virtual Tensor adopt(TensorData tensor, std::shared_ptr<void> owner);
  // The offset counts from the base's first element.
  virtual Tensor view(const Tensor& base, const Dims& sizes, const Dims& strides, int64_t offset, bool detached);
  virtual Tensor reinterpret(const Tensor& base, Reinterpretation how);
  virtual void note_write(const Tensor& tensor);
  // Comes before a segment writes to a tensor, and raises if it must not.
  virtual void require_writable(const Tensor& /*tensor*/) {}
  // Comes before a segment writes to a tensor, if more of the call is to follow. A host may want to undo the call.
  virtual void before_early_write(const Tensor& /*tensor*/) {}
  virtual std::unique_ptr<Watch> watch(const Tensor& tensor);

  // Gives a tensor itself the metadata of one of its views.
  virtual void restride(const Tensor& tensor, const Dims& sizes, const Dims& strides, int64_t offset);
  // Reads a tensor's metadata again from the host's own object. Returns whether it had changed.
  virtual bool refresh(TensorData& /*tensor*/) { return false; }
  virtual std::shared_ptr<Object> make(ObjectKind kind) { return make_object(kind); }

  // Whether it can run the ops that Tiercel refuses.
  virtual bool has_ops() const { return false; }
  virtual bool has_op(const std::string& /*name*/) const { return false; }
  virtual Value run_op(const Node& node, const Value::List& args, const Keywords& kwargs);
  // Whether the op only computes new tensors from its arguments, with sizes that do not depend on their contents.
  virtual bool is_pure(const Node& /*node*/) { return false; }

  // Lets `draw` advance the generator of random numbers. It is called again if another thread has drawn meanwhile.
  virtual void advance_generator(const std::function<void(Generator&)>& draw);
  // Runs one of the host's own ops that fill a tensor with random numbers, on this generator and not on its own. False
  // if it could not.
  virtual bool fill_from(Generator& /*generator*/, const std::string& /*op*/, const Value::List& /*args*/) {
    return false;
  }

  // Called between segments. It raises to stop a long call.
  virtual void poll() {}

  virtual int threads();
  virtual Determinism determinism() { return Determinism::Off; }
  // Runs long work that touches none of the host's objects.
  virtual void run_detached(const std::function<void()>& work) { work(); }
  // Runs work that does touch them, whether or not this thread is detached.
  virtual void run_attached(const std::function<void()>& work) { work(); }
  virtual void warn(const std::string& message);

  // Whether a profiler of the host's own is running. Each step then goes through `run_named`.
  virtual bool is_profiling() { return false; }
  virtual void run_named(const std::string& /*name*/, const std::function<void()>& work) { work(); }
};

Host& default_host();

// The host of a plain C++ program, with a thread count and a stream of its own. A count of 0 is the default.
class NativeHost : public Host {
 public:
  explicit NativeHost(int threads) : threads_(threads) {}
  NativeHost(const NativeHost& other, void* stream) : threads_(other.threads_), stream_(stream) {}
  int threads() override { return threads_ > 0 ? threads_ : Host::threads(); }
  void* stream(Device /*device*/) override { return stream_; }

 private:
  int threads_;
  void* stream_ = nullptr;
};

// A bool, an int or a float as a 0-d tensor. Null for any other literal.
Tensor tensor_of(const Literal& number, Host& host);

// Refreshes each tensor in a value. Objects hold the host's own tensors, which are read anew anyway.
bool refresh(const Value& value, Host& host);

}  // namespace tiercel
