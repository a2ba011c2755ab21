// What an op body can ask of the call that is being recorded. Whatever it learns is guarded.
#pragma once

#include "ir/builder/arg.h"

namespace tiercel {

// A list's key is an int, and may count from the end.
class Objects {
 public:
  virtual ~Objects() = default;

  virtual ObjectRef make(ObjectKind kind) = 0;
  virtual std::optional<Arg> find(ObjectRef object, Access access, const Arg& key) = 0;
  // A list's key must be in range, and what is erased must be there.
  virtual void store(ObjectRef object, Access access, const Arg& key, const Arg& value) = 0;
  virtual void erase(ObjectRef object, Access access, const Arg& key) = 0;
  // Before an index from 0 to the list's size, or with None, at the end.
  virtual void insert(ObjectRef list, const Arg& index, const Arg& value) = 0;
  virtual Sym size(ObjectRef object) = 0;
  // A list's items, or a dict's keys.
  virtual Arg::List contents(ObjectRef object) = 0;
  virtual bool identical(ObjectRef a, ObjectRef b) = 0;
};

class State {
 public:
  virtual ~State() = default;

  // The number in a tensor of one element, as a symbolic int or float, or a bool. If the tensor has yet to be computed,
  // the segment ends here and the op is recorded again at the start of the next: so an op reads before it writes.
  virtual Arg read(const TensorRef& tensor) = 0;
  // The same, if that needs no new segment.
  virtual std::optional<Arg> peek(const TensorRef& tensor) = 0;
  virtual Objects& objects() = 0;
  // The bytes from the start of one storage to the start of another, if they are inputs that share memory.
  virtual std::optional<Sym> distance(const TensorRef& from, const TensorRef& to) = 0;
  // A new tensor of random numbers. Like a check, it comes before the op's writes.
  virtual TensorRef draw(const routine::Draw& how, DType dtype, Geometry geometry) = 0;
};

}  // namespace tiercel
