// The limits on text, graphs, ranks and tuples: at each, and just past it.
#include "ir/support/limits.h"

#include "ir/builder/refusals.h"
#include "ir/exported/program.h"
#include "ir/ops/op_nodes.h"
#include "ir/text/printer.h"
#include "runtime/model.h"
#include "tests/support.h"

namespace tiercel {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string repeated(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

// The second call's result, which is compiled.
Value result_of(const std::string& source, const Value::List& arguments) {
  Function function(parse(source), {.tier = Tier::Baseline});
  function(arguments);
  return function(arguments);
}

std::string refusal_of(const std::string& source, const Value::List& arguments = {}) {
  return error_of([&] { result_of(source, arguments); });
}

int64_t integer_of(const std::string& source, const Value::List& arguments = {}) {
  return std::get<int64_t>(*Function(parse(source))(arguments).literal());
}

TEST(Limits, LengthOfText) {
  const Bytes bytes = Bytes::blank(limits::kLongestText + 1);
  // Reading all of it would take seconds, so the text has a fault at its start.
  bytes.span.front() = std::byte{0xFF};
  EXPECT_THAT(error_of([&] { read_program({"f.tir", {bytes.span.first(limits::kLongestText)}}); }),
              HasSubstr("at byte 0"));
  EXPECT_THAT(error_of([&] { read_program({"f.tir", bytes}); }), HasSubstr("the limit for text is 256 MiB"));
  EXPECT_THAT(error_of([&] { parse(bytes.text().substr(1)); }), HasSubstr("unexpected control character"));
  EXPECT_THAT(error_of([&] { parse(bytes.text()); }), HasSubstr("the limit is 256 MiB"));
}

TEST(Limits, NestingOfBrackets) {
  const auto source = [](int depth) {
    return "def f(x): return " + repeated("neg(", depth) + "x" + repeated(")", depth);
  };
  EXPECT_THAT(elements_of(result_of(source(198), {tensor({1}, {3})})), ElementsAre(3));
  EXPECT_THAT(refusal_of(source(199)), HasSubstr("nest more than 400 levels deep"));
}

TEST(Limits, NestingOfBlocks) {
  const auto source = [](int depth) {
    std::string text = "def f(n):\n";
    for (int level = 1; level <= depth; ++level) text += std::string(level, ' ') + "if n:\n";
    return text + std::string(depth + 1, ' ') + "return n";
  };
  EXPECT_EQ(integer_of(to_string(parse(source(198))), {number(int64_t{7})}), 7);
  EXPECT_THAT(refusal_of(source(199)), HasSubstr("nest more than 400 levels deep"));
}

TEST(Limits, DepthOfCalls) {
  const auto source = [](int depth) {
    std::string text = "def f1(n): return n + 1\n";
    for (int level = 2; level <= depth; ++level)
      text += fmt::format("def f{}(n): return f{}(n) + 1\n", level, level - 1);
    return text;
  };
  EXPECT_EQ(integer_of(source(limits::kDeepestCalls), {number(int64_t{0})}), 100);
  EXPECT_THAT(refusal_of(source(limits::kDeepestCalls + 1)), HasSubstr("nests calls more than 100 deep"));
}

TEST(Limits, NestingOfTuples) {
  // Each round wraps it 111 times, and the last line once or twice.
  const auto source = [](std::string_view innermost) {
    return fmt::format("def f(x):\n t = {}\n for i in range(9): t = {}t{}\n return t", innermost, repeated("(", 111),
                       repeated(",)", 111));
  };
  const Value deepest = result_of(source("(x + 1,)"), {tensor({1}, {3})});
  const Value* inner = &deepest;
  for (int depth = 0; depth < limits::kDeepestTuple; ++depth) inner = &inner->list()->at(0);
  EXPECT_THAT(elements_of(*inner), ElementsAre(4));
  EXPECT_EQ(integer_of("def f(t): return len(t)", {deepest}), 1);
  EXPECT_THAT(refusal_of(source("((x,),)"), {tensor({1})}), HasSubstr("tuples nest more than 1000 deep"));
}

TEST(Limits, ListsMayNestToAnyDepth) {
  EXPECT_EQ(integer_of("def f():\n a = []\n for i in range(100000): a = [(a,)]\n return len(a)"), 1);
}

TEST(Limits, NestingOfAResult) {
  Model model(program_of(parse("def f(x): return x")), {}, default_host());
  Value result = tensor({1});
  for (int depth = 0; depth < limits::kDeepestResult; ++depth) result = {Value::List{result}};
  EXPECT_EQ(model.outputs_of(result).size(), 1);
  EXPECT_THAT(error_of([&] { model.outputs_of({Value::List{result}}); }), HasSubstr("nests more than 200 deep"));
}

TEST(Limits, CountOfNodes) {
  Graph graph;
  graph.nodes.reserve(limits::kMostNodes + 1);
  graph.nodes.resize(limits::kMostNodes - 1);
  add_op(graph, {"tiercel.boundary.default"});
  EXPECT_EQ(error_of([&] { add_op(graph, {"tiercel.boundary.default"}); }), "graph has more than 2000000 nodes");
  EXPECT_EQ(error_of([&] { graph.add_control(Node::Kind::Loop); }), "graph has more than 2000000 nodes");
  graph.nodes.emplace_back();
  EXPECT_EQ(error_of([&] { verify(graph); }), "graph has more than 2000000 nodes");
}

// Its last three sizes are 2.
Value of_rank(int rank) {
  Dims sizes(rank - 3, 1);
  sizes.resize(rank, 2);
  return tensor(sizes, {1, 2, 3, 4, 5, 6, 7, 8});
}

TEST(Limits, RankOfInputsAndViews) {
  EXPECT_THAT(elements_of(result_of("def f(x): return x.mT", {of_rank(64)})), ElementsAre(1, 3, 2, 4, 5, 7, 6, 8));
  EXPECT_THAT(refusal_of("def f(x): return x[0]", {of_rank(65)}), HasSubstr("at most 64 dimensions, but this has 65"));
  EXPECT_THAT(refusal_of("def f(x): return x[None]", {of_rank(64)}), HasSubstr("at most 64 dimensions"));
  EXPECT_THAT(refusal_of("def f(): return zeros((0,) * 65)"), HasSubstr("at most 64 dimensions"));
}

TEST(Limits, LoopsOfAnOp) {
  EXPECT_THAT(elements_of(result_of("def f(x): return x + x", {of_rank(63)})), ElementsAre(2, 4, 6, 8, 10, 12, 14, 16));
  EXPECT_THAT(refusal_of("def f(x): return x + x", {of_rank(64)}), HasSubstr("loops over at most 63 dimensions"));
}

// Kernels keep their last loop variables for themselves.
TEST(Limits, AProductOfHighRankIsRight) {
  for (int rank = 58; rank <= 63; ++rank) {
    EXPECT_THAT(elements_of(result_of("def f(x): return x @ x + x", {of_rank(rank)})),
                ElementsAre(8, 12, 18, 26, 72, 84, 98, 114))
        << rank;
  }
}

TEST(Limits, AHostRunsWhatHasTooHighARank) {
  struct Counting : Host {
    bool has_ops() const override { return true; }
    Value run_op(const Node& /*node*/, const Value::List& args, const Keywords& /*kwargs*/) override {
      ++ops;
      return args.front();
    }
    int ops = 0;
  } host;
  Function function(parse("def f(x): return relu(x)"));
  for (const int rank : {64, 65}) function({of_rank(rank)}, host);
  EXPECT_EQ(host.ops, 2);
  function({of_rank(3)}, host);
  EXPECT_EQ(host.ops, 2);
}

TEST(Limits, CountOfPieces) {
  EXPECT_EQ(checked_pieces(limits::kMostItems), limits::kMostItems);
  for (const char* cut :
       {"unbind()", "split(1)", "chunk(1048577)", "tensor_split(1048577)", "narrow(0, 0, 0).chunk(1048577)"}) {
    EXPECT_THAT(refusal_of(fmt::format("def f(x): return x.expand(1048577).{}", cut), {tensor({1})}),
                HasSubstr("at most 1048576 pieces"));
  }
}

TEST(Limits, LengthOfARepeatedSequence) {
  EXPECT_EQ(integer_of("def f(): return len((None,) * 1048576)"), limits::kMostItems);
  EXPECT_THAT(refusal_of("def f(): return (None,) * 1048577"), HasSubstr("at most 1048576 items"));
}

TEST(Limits, ItemsOfATuple) {
  EXPECT_EQ(Arg(Arg::List(limits::kMostNestedItems)).list().size(), limits::kMostNestedItems);
  Arg::List halves;
  for (int i = 0; i < 2; ++i) halves.emplace_back(Arg::List(limits::kMostNestedItems / 2 - i));
  EXPECT_EQ(error_of([&] { static_cast<void>(Arg(std::move(halves))); }), "a tuple holds more than 4194304 items");
}

TEST(Limits, LengthOfAJoinedString) {
  const std::string doubling = "def f():\n s = 'a'\n for i in range(22): s += s\n return s";
  EXPECT_EQ(std::get<std::string>(*result_of(doubling, {}).literal()).size(), limits::kMostNestedItems);
  EXPECT_THAT(refusal_of(doubling + " + 'a'"), HasSubstr("at most 4194304 characters"));
}

}  // namespace
}  // namespace tiercel
