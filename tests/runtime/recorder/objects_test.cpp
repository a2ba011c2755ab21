#include "tests/support.h"

namespace tiercel {
namespace {

using testing::ElementsAre;

Value object_of(ObjectKind kind, const std::vector<std::pair<std::string, Value>>& entries) {
  const std::shared_ptr<Object> object = make_object(kind);
  const Access access = kind == ObjectKind::Dict ? Access::Item : Access::Attribute;
  for (const auto& [key, value] : entries) object->store(access, key, value);
  return {object};
}

Value field(const Value& object, const std::string& name) { return *object.object()->find(Access::Attribute, name); }

TEST(Objects, ReadsAreGuardedByPathAndStoresAreReplayed) {
  Function f(parse(R"(def f(self, x, cfg):
    if x.shape[0] != self.rows:
        self.rows = x.shape[0]
        self.grid = arange(x.shape[0])
    self.total.add_(x.sum())
    return x * cfg["b"][0].scale + self.grid)"));
  const Value self = object_of(ObjectKind::Instance, {{"rows", number(int64_t{0})}, {"total", tensor({}, {0})}});
  const Value stage = object_of(ObjectKind::Instance, {{"scale", number(2.0)}});
  const Value cfg = object_of(ObjectKind::Dict, {{"b", {Value::List{stage}}}});
  for (int call = 0; call < 2; ++call) f({self, tensor({2}, {1, 1}), cfg});

  const Events events;
  EXPECT_THAT(elements_of(f({self, tensor({2}, {1, 1}), cfg})), ElementsAre(2, 3));
  EXPECT_THAT(events.calls, ElementsAre(Tier::Baseline));
  stage.object()->store(Access::Attribute, "scale", number(5.0));
  EXPECT_THAT(elements_of(f({self, tensor({2}, {1, 1}), cfg})), ElementsAre(5, 6));
  EXPECT_THAT(events.guard_failures, ElementsAre(R"(cfg["b"][0].scale: expected 2.0, got 5.0)"));

  for (int64_t rows = 3; rows < 7; ++rows) {
    EXPECT_EQ(elements_of(f({self, tensor({rows}, std::vector(rows, 0.0)), cfg})).back(), rows - 1);
    EXPECT_EQ(std::get<int64_t>(*field(self, "rows").literal()), rows);
  }
  EXPECT_EQ(events.calls.back(), Tier::Baseline);
  EXPECT_THAT(elements_of(field(self, "total")), ElementsAre(8));
}

TEST(Objects, TwoPathsMayBecomeOneObject) {
  Function f(parse("def f(a, b):\n    a.v = 1\n    b.v = 2\n    return a.v"));
  const Value first = object_of(ObjectKind::Instance, {});
  const Value second = object_of(ObjectKind::Instance, {});
  for (int call = 0; call < 3; ++call) {
    EXPECT_EQ(std::get<int64_t>(*f({first, second}).literal()), 1);
    EXPECT_EQ(std::get<int64_t>(*f({first, first}).literal()), 2);
  }
}

TEST(Objects, AListMadeInTheCallIsNewEachTime) {
  Function f(parse("def f(x):\n    items = [x]\n    items.append(x + 1)\n    return items"));
  for (int call = 0; call < 3; ++call) {
    const Value items = f({tensor({1})});
    EXPECT_EQ(items.object()->size(), 2);
    items.object()->insert(0, {});
  }
}

}  // namespace
}  // namespace tiercel
