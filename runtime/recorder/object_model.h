// The recorder's picture of lists, dicts and instances. A read of one from outside the segment becomes a guard, and a
// store to it becomes an effect, which later reads in the segment see. One made in the segment exists only here, unless
// it leaves.
#pragma once

#include <map>

#include "ir/builder/state.h"
#include "runtime/recorder/segment_inputs.h"

namespace tiercel {

enum class Change : uint8_t { Store, Erase, Insert };

template <typename T>
struct Effect {
  Change change;
  Access access;
  T object, key, value;  // an Insert with None for its key appends
};

class ObjectModel : public Objects {
 public:
  ObjectModel(SegmentInputs& inputs, Builder& builder) : inputs_(inputs), builder_(builder) {}

  ObjectRef make(ObjectKind kind) override;
  std::optional<Arg> find(ObjectRef object, Access access, const Arg& key) override;
  void store(ObjectRef object, Access access, const Arg& key, const Arg& value) override;
  void erase(ObjectRef object, Access access, const Arg& key) override;
  void insert(ObjectRef list, const Arg& index, const Arg& value) override;
  Sym size(ObjectRef object) override;
  Arg::List contents(ObjectRef object) override;
  bool identical(ObjectRef a, ObjectRef b) override;

  // Objects from outside are numbered as in the bindings, and those made here from -1 down.
  static bool is_local(ObjectRef object) { return object.id < 0; }
  // On objects from outside, in program order.
  const std::vector<Effect<Arg>>& effects() const { return effects_; }
  // What gives an empty object the contents of a local one.
  std::vector<Effect<Arg>> construction_of(ObjectRef local);

 private:
  struct Known {
    // A list is the first `kept` of the items that it had, of which the cells are known, and then `tail`.
    std::optional<Sym> kept;
    std::map<int64_t, Arg> cells;
    std::vector<std::pair<Sym, Arg>> symbolic_cells;
    Arg::List tail;
    // A dict or an instance.
    std::vector<std::pair<Literal, std::optional<Arg>>> fields;
    std::optional<std::vector<Literal>> keys;
  };

  Known& known(ObjectRef object, Access access, const Literal& key, Object::Use use);
  Sym kept(ObjectRef list);
  Arg* cell(ObjectRef list, const Arg& index);
  Arg::List& whole(ObjectRef list);
  std::vector<Literal>& keys(ObjectRef dict);
  void set_field(ObjectRef object, const Literal& key, const std::optional<Arg>& value);
  void note(Change change, ObjectRef object, Access access, const Arg& key, const Arg& value);

  SegmentInputs& inputs_;
  Builder& builder_;
  std::map<int, Known> known_;
  std::vector<Effect<Arg>> effects_;
  int locals_ = 0;
};

}  // namespace tiercel
