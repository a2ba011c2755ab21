#include "ir/exported/weights.h"

namespace tiercel::exported {
namespace {

std::vector<int64_t> integers_of(const Json& list) {
  std::vector<int64_t> values;
  for (const Json& item : list) values.push_back(integer_in(item.at("as_int")));
  return values;
}

// The elements that its storage must have. Nothing if its numbers make no sense.
std::optional<int64_t> reach_of(const Weight& weight) {
  const auto is_negative = [](int64_t value) { return value < 0; };
  if (weight.sizes.size() != weight.strides.size() || weight.offset < 0 ||
      std::ranges::any_of(weight.sizes, is_negative) || std::ranges::any_of(weight.strides, is_negative))
    return std::nullopt;
  long double reach = weight.offset + 1.0L, count = 1;
  for (size_t dim = 0; dim < weight.sizes.size(); ++dim) {
    const long double size = std::max<int64_t>(weight.sizes[dim], 1);
    reach += (size - 1) * weight.strides[dim];
    count *= size;
  }
  if (std::max(reach, count) >= 0x1p56L) return std::nullopt;
  return std::ranges::count(weight.sizes, 0) > 0 ? 0 : static_cast<int64_t>(reach);
}

void spread_into_bytes(Weight& weight, int64_t width) {
  // The stride of a dimension of one element may be anything.
  for (size_t dim = 0; dim < weight.sizes.size(); ++dim)
    weight.strides[dim] = (weight.sizes[dim] > 1 ? weight.strides[dim] : 1) * width;
  weight.offset *= width;
  weight.sizes.push_back(width);
  weight.strides.push_back(1);
}

}  // namespace

WeightReader::WeightReader(const Archive& archive, const std::string& model, Program& program)
    : archive_(archive), program_(program) {
  for (const std::string_view kind : {"weights", "constants"}) {
    const std::string folder = fmt::format("data/{}/", kind);
    const std::string config = fmt::format("{}{}_{}_config.json", folder, model, kind);
    if (!archive.has(config) && archive.has(folder + model + ".pt"))
      fail("its {} are a pickle, which Tiercel never runs; export it again with PyTorch 2.11 or later", kind);
    configs_[folder] = std::move(parse_json(archive.read_text(config).text()).at("config"));
  }
}

void WeightReader::add(const std::string& name) {
  const auto config = std::ranges::find_if(configs_, [&](const auto& each) { return each.second.contains(name); });
  if (config == configs_.end()) fail("the file is damaged: it lacks the weight {}", name);
  const Json& entry = config->second.at(name);
  if (entry.at("use_pickle").get<bool>())
    fail(
        "{} is a pickle, which Tiercel never runs; a tensor subclass, such as a quantised weight, is saved that way, "
        "unless run_decompositions() is called first",
        name);
  const Json& meta = entry.at("tensor_meta");
  if (meta.at("layout") != kStrided) fail("{} is sparse, or has another layout that is not strided", name);

  const bool is_bytes = !lack_in_tensor(meta).empty();
  const DType dtype = is_bytes ? DType::UInt8 : dtype_of(meta.at("dtype"));
  const std::string member = config->first + text_of(entry.at("path_name"));
  const auto [place, is_new] = storages_.try_emplace({member, dtype}, program_.storages.size());
  Weight weight{place->second, integers_of(meta.at("sizes")), integers_of(meta.at("strides")),
                integer_in(meta.at("storage_offset").at("as_int"))};
  if (is_bytes && reach_of(weight)) spread_into_bytes(weight, file_dtype_of(meta.at("dtype")).bytes);
  if (weight.sizes.size() > limits::kMostDimensions)
    fail("{} has more than {} dimensions", name, limits::kMostDimensions);
  const std::optional<int64_t> reach = reach_of(weight);
  if (!reach) fail("the file is damaged: {} has impossible sizes or strides", name);
  if (!members_.contains(member)) members_[member] = archive_.read(member);
  if (is_new) program_.storages.push_back({members_[member], dtype});
  const Bytes& bytes = program_.storages[weight.storage].bytes;
  if (*reach == 0) weight.offset = 0;
  if (*reach > 0 && bytes.span.empty()) fail("{} has no data: the model was exported with fake or meta tensors", name);
  if (*reach * size_of(dtype) > std::ssize(bytes.span))
    fail("the file is damaged: {} needs {} bytes, but has {}", name, *reach * size_of(dtype), bytes.span.size());
  program_.weights.push_back(std::move(weight));
}

}  // namespace tiercel::exported
