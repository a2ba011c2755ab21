// The limits on .pt2 files and on files of tensors: at each, and just past it.
#include "ir/support/json.h"
#include "runtime/shell/tensor_files.h"
#include "tests/support.h"
#include "tests/zip_writer.h"

namespace tiercel {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string nested(std::string_view opening, std::string_view core, std::string_view closing, int depth) {
  std::string text;
  for (int level = 0; level < depth; ++level) text += opening;
  text += core;
  for (int level = 0; level < depth; ++level) text += closing;
  return text;
}

// An exported program that negates a tensor, which its subgraphs pass along.
struct Exported {
  int subgraphs = 0, result_depth = 0, rank = 1;
  std::optional<uint32_t> inflated_size;
  std::string layout = "7";

  std::string model() const {
    const std::string x = R"({"as_tensor": {"name": "x"}})";
    const std::string ends = fmt::format(R"("inputs": [{0}], "outputs": [{0}])", x);
    const std::string negation =
        fmt::format(R"({{"target": "aten.neg.default", "inputs": [{{"arg": {0}}}], "outputs": [{0}]}})", x);
    const std::string node = nested(
        R"({"target": "higher_order.wrap", "inputs": [{"arg": {"as_graph": {"graph": {)" + ends + R"(, "nodes": [)",
        negation, R"(]}}}}, {"arg": )" + x + R"(}], "outputs": [)" + x + "]}", subgraphs);
    const std::string leaf = R"({"type": null})";
    const std::string tuple = R"({"type": "builtins.tuple", "context": "null", "children_spec": [)";
    const auto spec = [](const std::string& tree) { return Json("[1, " + tree + "]").dump(); };
    return fmt::format(
        R"({{"schema_version": {{"major": 8}}, "graph_module": {{
          "graph": {{{}, "nodes": [{}], "tensor_values": {{"x": {{"dtype": 7, "layout": {}, "sizes": [{}]}}}}}},
          "signature": {{"input_specs": [{{"user_input": 0}}], "output_specs": [{{"user_output": 0}}]}},
          "module_call_graph": [{{"signature": {{"in_spec": {}, "out_spec": {}}}}}]}}}})",
        ends, node, layout, nested(R"({"as_int": 1}, )", R"({"as_int": 1})", "", rank - 1),
        spec(tuple + tuple + leaf + "]}, " + tuple + "]}]}"), spec(nested(tuple, leaf, "]}", result_depth)));
  }

  Program read() const {
    return read_program(
        {"f.pt2", bytes_holding(zip_of({{"archive_format", "pt2"},
                                        {"models/model.json", model(), inflated_size},
                                        {"data/weights/model_weights_config.json", R"({"config": {}})"},
                                        {"data/constants/model_constants_config.json", R"({"config": {}})"}}))});
  }
  std::string refusal() const {
    return error_of([&] { read(); });
  }
  std::vector<double> result() const {
    Model loaded(read(), {}, default_host());
    return elements_of({loaded.outputs_of(loaded({tensor({1}, {3})}, {})).at(0).second});
  }
};

TEST(FileLimits, LengthOfJson) {
  const Bytes zeros = Bytes::blank(limits::kLongestJson + 1);
  EXPECT_THROW(parse_json(zeros.text().substr(1)), Json::parse_error);
  EXPECT_THAT(error_of([&] { parse_json(zeros.text()); }), HasSubstr("the limit is 1024 MiB"));
}

TEST(FileLimits, AZipBombIsRefusedBeforeItIsInflated) {
  EXPECT_THAT(Exported{.inflated_size = limits::kLongestJson}.refusal(), HasSubstr("model.json cannot be read"));
  EXPECT_THAT(Exported{.inflated_size = limits::kLongestJson + 1}.refusal(), HasSubstr("the limit is 1024 MiB"));
}

TEST(FileLimits, ALayoutMustBeAnInteger) {
  for (const char* layout : {"3e10", "7.5", "18446744073709551615"})
    EXPECT_THAT(Exported{.layout = layout}.refusal(), HasSubstr("where a 64-bit integer should be"));
}

TEST(FileLimits, NestingOfJson) {
  const Json deepest = parse_json(nested("[", R"("\\\"[[\\")", "]", limits::kDeepestJson));
  EXPECT_TRUE(Json(deepest) == deepest);
  EXPECT_THAT(error_of([] { parse_json(R"(["\\", )" + nested(R"({"": )", "0", "}", limits::kDeepestJson) + "]"); }),
              HasSubstr("nests more than 1000 deep"));
}

TEST(FileLimits, NestingOfSubgraphs) {
  EXPECT_THAT(Exported{.subgraphs = limits::kDeepestSubgraphs}.result(), ElementsAre(-3));
  EXPECT_THAT(Exported{.subgraphs = limits::kDeepestSubgraphs + 1}.refusal(),
              HasSubstr("subgraphs nest more than 100"));
}

TEST(FileLimits, NestingOfASignature) {
  EXPECT_THAT(Exported{.result_depth = limits::kDeepestSignature}.result(), ElementsAre(-3));
  EXPECT_THAT(Exported{.result_depth = limits::kDeepestSignature + 1}.refusal(),
              HasSubstr("outputs nest more than 100"));
}

TEST(FileLimits, RankOfAnExportedInput) {
  EXPECT_EQ(Exported{.rank = 64}.read().inputs.at(0).extents.size(), 64);
  EXPECT_THAT(Exported{.rank = 65}.refusal(), HasSubstr("has more than 64 dimensions"));
}

Tensor npy_of(const std::string& shape) {
  const std::string header = "{'descr': '|u1', 'shape': (" + shape + ")}";
  const std::string file = std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' + header + '\7';
  return read_tensors({"f.npy", bytes_holding(file)}, default_host()).at(0).second;
}

TEST(FileLimits, RankAndSizesOfATensorFile) {
  EXPECT_THAT(elements_of({npy_of(nested("1,", "", "", 64))}), ElementsAre(7));
  EXPECT_THAT(error_of([] { npy_of(nested("1,", "", "", 65)); }), HasSubstr("more than 64 dimensions"));
  EXPECT_THAT(error_of([] { npy_of("4294967296, 4294967296"); }), HasSubstr("size overflows"));
}

}  // namespace
}  // namespace tiercel
