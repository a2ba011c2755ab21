#include "runtime/recorder/object_model.h"

#include <algorithm>

#include "ir/support/error.h"

namespace tiercel {
namespace {

using Use = Object::Use;

// Python has 1, 1.0 and True as one key. Only keys that equal nothing else are handled here.
Literal plain_key(const Arg& key, bool stores) {
  if (key.is_int()) return key.integer();
  if (!key.literal() || key.is_bool() || std::holds_alternative<Opaque>(*key.literal())) {
    throw HostAccess(fmt::format("a key must be a string, an int, a dtype or None, but is {}", key.describe()), stores);
  }
  return *key.literal();
}

bool is_list(ObjectRef object, Access access) { return object.kind == ObjectKind::List && access == Access::Item; }

void update_keys(std::vector<Literal>& keys, const Literal& key, bool present) {
  const auto found = std::ranges::find(keys, key);
  if (present && found == keys.end()) keys.push_back(key);
  if (!present && found != keys.end()) keys.erase(found);
}

}  // namespace

ObjectRef ObjectModel::make(ObjectKind kind) {
  known_[--locals_] = {.kept = Sym(0), .keys = std::vector<Literal>{}};
  return {locals_, kind};
}

// For a dict's items or an instance's attributes. Whether a read is plain is guarded when it is made.
ObjectModel::Known& ObjectModel::known(ObjectRef object, Access access, const Literal& key, Use use) {
  if (object.kind != (access == Access::Item ? ObjectKind::Dict : ObjectKind::Instance)) {
    throw HostAccess(fmt::format("{} has no {} {}", Arg(object).describe(),
                                 access == Access::Item ? "item" : "attribute", to_string(key)),
                     use != Use::Read);
  }
  if (!is_local(object) && use != Use::Read) inputs_.import({Source::Kind::Field, object.id, access, key, {}, use});
  return known_[object.id];
}

Sym ObjectModel::kept(ObjectRef list) {
  std::optional<Sym>& kept = known_[list.id].kept;
  if (!kept) kept = inputs_.import({Source::Kind::Size, list.id})->sym();
  return *kept;
}

Arg* ObjectModel::cell(ObjectRef list, const Arg& index) {
  const Sym count = size(list);
  const Sym place = index.sym() < 0 ? index.sym() + count : index.sym();
  if (place < 0 || place >= count) return nullptr;
  Known& known = known_[list.id];
  if (place >= kept(list)) return &known.tail[(place - kept(list)).pin()];
  // Each comparison with a symbolic place is a guard.
  for (auto& [at, value] : known.symbolic_cells) {
    if (at == place) return &value;
  }
  const auto read = [&] {
    return inputs_.import({.kind = Source::Kind::Field, .id = list.id, .index = place}).value();
  };
  if (place.is_constant()) {
    const auto found = known.cells.find(place.constant_term());
    return &(found != known.cells.end() ? found : known.cells.emplace(place.constant_term(), read()).first)->second;
  }
  for (auto& [at, value] : known.cells) {
    if (place == at) return &value;
  }
  return &known.symbolic_cells.emplace_back(place, read()).second;
}

// Reads every item, so that they can change places.
Arg::List& ObjectModel::whole(ObjectRef list) {
  Known& known = known_[list.id];
  Arg::List items;
  for (int64_t i = 0, count = kept(list).pin(); i < count; ++i) items.push_back(*cell(list, Sym(i)));
  known.tail.insert(known.tail.begin(), items.begin(), items.end());
  known.kept = 0;
  return known.tail;
}

std::vector<Literal>& ObjectModel::keys(ObjectRef dict) {
  if (dict.kind != ObjectKind::Dict)
    throw HostAccess(fmt::format("{} has no length or items", Arg(dict).describe()), false);
  std::optional<std::vector<Literal>>& known = known_[dict.id].keys;
  if (known) return *known;
  std::vector<Literal> keys;
  const Arg found = inputs_.import({Source::Kind::Keys, dict.id}).value();
  for (const Arg& key : found.list()) keys.push_back(plain_key(key, false));
  for (const Effect<Arg>& effect : effects_) {
    if (effect.object.object()->id == dict.id)
      update_keys(keys, plain_key(effect.key, true), effect.change == Change::Store);
  }
  return known.emplace(std::move(keys));
}

std::optional<Arg> ObjectModel::find(ObjectRef object, Access access, const Arg& key) {
  if (is_list(object, access)) {
    const Arg* item = cell(object, key);
    return item ? std::optional(*item) : std::nullopt;
  }
  const Literal name = plain_key(key, false);
  auto& fields = known(object, access, name, Use::Read).fields;
  for (const auto& [field, value] : fields) {
    if (field == name) return value;
  }
  if (is_local(object)) return std::nullopt;
  return fields.emplace_back(name, inputs_.import({Source::Kind::Field, object.id, access, name})).second;
}

void ObjectModel::set_field(ObjectRef object, const Literal& key, const std::optional<Arg>& value) {
  Known& known = known_[object.id];
  std::erase_if(known.fields, [&](const auto& field) { return field.first == key; });
  known.fields.emplace_back(key, value);
  if (known.keys) update_keys(*known.keys, key, value.has_value());
}

void ObjectModel::note(Change change, ObjectRef object, Access access, const Arg& key, const Arg& value) {
  if (is_local(object)) return;
  inputs_.require_distinct(object.id);
  builder_.note_store();
  effects_.push_back({change, access, object, key, value});
}

void ObjectModel::store(ObjectRef object, Access access, const Arg& key, const Arg& value) {
  if (is_list(object, access)) {
    *cell(object, key) = value;
    return note(Change::Store, object, access, key.sym() < 0 ? key.sym() + size(object) : key.sym(), value);
  }
  const Literal name = plain_key(key, true);
  known(object, access, name, value.is_tensor() ? Use::StoreTensor : Use::Store);
  set_field(object, name, value);
  note(Change::Store, object, access, name, value);
}

void ObjectModel::erase(ObjectRef object, Access access, const Arg& key) {
  if (!is_list(object, access)) {
    const Literal name = plain_key(key, true);
    known(object, access, name, Use::Store);
    set_field(object, name, std::nullopt);
    return note(Change::Erase, object, access, name, {});
  }
  const Sym place = key.sym() < 0 ? key.sym() + size(object) : key.sym();
  Known& known = known_[object.id];
  if (known.tail.empty() && place == kept(object) - 1) {
    known.kept = place;
  } else {
    Arg::List& tail = place < kept(object) ? whole(object) : known.tail;
    tail.erase(tail.begin() + (place - kept(object)).pin());
  }
  note(Change::Erase, object, access, place, {});
}

void ObjectModel::insert(ObjectRef list, const Arg& index, const Arg& value) {
  Arg::List& tail = index.is_none() ? known_[list.id].tail : whole(list);
  tail.insert(index.is_none() ? tail.end() : tail.begin() + index.integer(), value);
  note(Change::Insert, list, Access::Item, index, value);
}

Sym ObjectModel::size(ObjectRef object) {
  return object.kind == ObjectKind::List ? kept(object) + std::ssize(known_[object.id].tail) : std::ssize(keys(object));
}

Arg::List ObjectModel::contents(ObjectRef object) {
  if (object.kind == ObjectKind::List) return whole(object);
  const std::vector<Literal>& names = keys(object);
  return {names.begin(), names.end()};
}

bool ObjectModel::identical(ObjectRef a, ObjectRef b) {
  if (a.id == b.id || is_local(a) || is_local(b)) return a.id == b.id;
  if (!a.kind || !b.kind) throw HostAccess("only the host knows whether these are one object", false);
  inputs_.require_distinct(a.id);
  return false;
}

std::vector<Effect<Arg>> ObjectModel::construction_of(ObjectRef local) {
  std::vector<Effect<Arg>> steps;
  for (const Arg& item : contents(local)) {
    steps.push_back(local.kind == ObjectKind::List
                        ? Effect<Arg>{Change::Insert, Access::Item, local, {}, item}
                        : Effect<Arg>{Change::Store, Access::Item, local, item, *find(local, Access::Item, item)});
  }
  return steps;
}

}  // namespace tiercel
