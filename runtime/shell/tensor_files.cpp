#include "runtime/shell/tensor_files.h"

#include "ir/support/join.h"
#include "ir/support/json.h"
#include "ir/text/expressions.h"
#include "runtime/values/complex.h"
#include "runtime/values/transfer.h"

namespace tiercel {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

DType dtype_coded(std::string_view DTypeFacts::* column, std::string_view code) {
  const std::optional<DType> dtype = dtype_named(code, column);
  if (!dtype) fail("its dtype, '{}', is not one that Tiercel has", code);
  return *dtype;
}

// The part of a file that is still to be read.
struct Rest {
  const InputFile& file;
  size_t offset, size;

  Rest take(size_t count) {
    if (count > size) fail("the file is truncated: it needs {} more bytes", count - size);
    size -= count;
    return {file, std::exchange(offset, offset + count), count};
  }

  uint64_t take_number(size_t width) {
    uint64_t number = 0;
    file.read(take(width).offset, {reinterpret_cast<std::byte*>(&number), width});
    return number;
  }

  // Its length comes first.
  Bytes take_header(size_t width) {
    const Rest part = take(take_number(width));
    if (part.size > limits::kLongestJson)
      fail("its header has {} bytes, and the limit is {} MiB", part.size, limits::kLongestJson >> 20);
    Bytes header = Bytes::blank(part.size);
    file.read(part.offset, header.span);
    return header;
  }
};

std::string bytes_of(uint64_t number, size_t width) { return {reinterpret_cast<const char*>(&number), width}; }

Tensor take_tensor(Rest& rest, DType dtype, Dims sizes, bool is_column_major, Host& host) {
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; })) fail("its header gives a negative size");
  if (sizes.size() > limits::kMostDimensions) fail("it has more than {} dimensions", limits::kMostDimensions);
  Dims strides = row_major_strides(is_column_major ? Dims(sizes.rbegin(), sizes.rend()) : sizes);
  if (is_column_major) std::ranges::reverse(strides);
  const Rest elements = rest.take(TensorData{.sizes = sizes}.numel() * size_of(dtype));
  Tensor tensor = host.allocate(dtype, sizes, strides, kCpu);
  const std::span bytes(tensor->data, elements.size);
  rest.file.read(elements.offset, bytes);
  if (dtype == DType::Bool) std::ranges::replace_if(bytes, [](std::byte b) { return b > std::byte{1}; }, std::byte{1});
  return tensor;
}

Tensor read_npy(Rest rest, Host& host) {
  rest.take(kNpyMagic.size());
  const uint64_t version = rest.take_number(2) & 0xFF;
  const Bytes header = rest.take_header(version == 1 ? 2 : 4);
  Cursor in(header.text());
  std::string code;
  std::optional<Dims> sizes;
  bool is_column_major = false;
  in.expect("{");
  in.comma_separated("}", [&] {
    const std::string key = in.take(Token::Kind::String, "a key").text;
    in.expect(":");
    if (key == "fortran_order") return void(is_column_major = in.next().text == "True");
    if (key == "descr" && in.is("[")) fail("it holds records, and not numbers");
    if (key == "descr") return void(code = in.take(Token::Kind::String, "a dtype").text);
    in.expect("(");
    sizes.emplace();
    in.comma_separated(")",
                       [&] { sizes->push_back(std::get<int64_t>(number_of(in.take(Token::Kind::Number, "a size")))); });
  });
  if (code.empty() || !sizes) fail("its header lacks a dtype or a shape");
  if (code.ends_with('O')) fail("it holds Python objects as a pickle, which Tiercel never runs");
  const DType dtype = dtype_coded(&DTypeFacts::npy, code.substr(1));
  const Tensor tensor = take_tensor(rest, dtype, *sizes, is_column_major, host);
  for (std::byte* element = tensor->data; code.front() == '>' && element < tensor->end(); element += size_of(dtype))
    std::reverse(element, element + size_of(dtype));
  return tensor;
}

NamedTensors read_safetensors(Rest rest, Host& host) {
  const Json header = parse_json(rest.take_header(8).text());
  NamedTensors tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    Dims sizes;
    for (const Json& size : entry.at("shape").get_ref<const Json::array_t&>()) sizes.push_back(integer_in(size));
    const size_t begin = integer_in(entry.at("data_offsets").at(0)), end = integer_in(entry.at("data_offsets").at(1));
    Rest data = rest;
    data.take(begin);
    Rest own = data.take(end - begin);
    const DType dtype = dtype_coded(&DTypeFacts::safetensors, entry.at("dtype").get<std::string>());
    tensors.emplace_back(name, take_tensor(own, dtype, sizes, false, host));
    if (own.size > 0) fail("the sizes of {} do not match its bytes", name);
  }
  return tensors;
}

NamedTensors read_either(const InputFile& file, Host& host) {
  const Bytes start = file.first_bytes(9);
  const std::string_view text = start.text();
  if (text.starts_with(kNpyMagic)) return {{"", read_npy({file, 0, file.size()}, host)}};
  if (text.size() > 8 && text[8] == '{') return read_safetensors({file, 0, file.size()}, host);
  fail("{}", text.empty()             ? "the file is empty"
             : text.starts_with("PK") ? "this is a ZIP archive, such as .npz or .pt; use .npy or safetensors"
                                      : "this is neither a .npy file nor a safetensors file");
}

// In row-major order, each after `padding` zero bytes.
void append_elements(const TensorData& tensor, size_t padding, std::string& out) {
  if (tensor.device.is_gpu()) return append_elements(*readable(tensor), padding, out);
  if (tensor.is_conjugated)
    return append_elements(*without_conjugation(readable(tensor), default_host()), padding, out);
  const size_t width = size_of(tensor.dtype);
  const auto* data = reinterpret_cast<const char*>(tensor.data);
  if (padding == 0 && tensor.strides == row_major_strides(tensor.sizes))
    return void(out.append(data, tensor.numel() * width));
  for_each_offset(tensor, [&](int64_t offset) { out.append(padding, '\0').append(data + offset * width, width); });
}

}  // namespace

NamedTensors read_tensors(const InputFile& file, Host& host) {
  try {
    NamedTensors tensors = read_either(file, host);
    file.require_unchanged();
    return tensors;
  } catch (const FileError&) {
    throw;
  } catch (const Error& error) {
    const char* place = error.kind() == ErrorKind::Syntax ? "its header is damaged at " : "";
    throw FileError(file.path(), fmt::format("{}{}", place, error.what()));
  } catch (const std::exception& error) {
    throw FileError(file.path(), fmt::format("its header is damaged: {}", error.what()));
  }
}

void write_npy(const std::string& path, const TensorData& tensor) {
  const bool widens = tensor.dtype == DType::BFloat16;
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}",
                                   facts_of(widens ? DType::Float32 : tensor.dtype).npy,
                                   join(tensor.sizes, [](int64_t size) { return fmt::format("{},", size); }, " "));
  constexpr size_t kPreamble = 10, kAlignment = 64;
  header.append(kAlignment - 1 - (kPreamble + header.size()) % kAlignment, ' ') += '\n';
  std::string contents = std::string(kNpyMagic) + bytes_of(1, 2) + bytes_of(header.size(), 2) + header;
  append_elements(tensor, widens ? 2 : 0, contents);
  write_file(path, contents);
}

void write_safetensors(const std::string& path, const NamedTensors& tensors) {
  // Wider dtypes go first, which keeps each tensor aligned.
  NamedTensors ordered = tensors;
  std::ranges::stable_sort(ordered, std::greater<>(), [](const auto& each) { return size_of(each.second->dtype); });
  Json header = Json::object();
  std::string data;
  for (auto& [name, tensor] : ordered) {
    if (facts_of(tensor->dtype).safetensors.empty())
      throw FileError(path, fmt::format("safetensors has no {}; use .npy", name_of(tensor->dtype)));
    while (header.contains(name) || name == "__metadata__") name += '_';
    const size_t begin = data.size();
    append_elements(*tensor, 0, data);
    header[name] = {{"dtype", facts_of(tensor->dtype).safetensors},
                    {"shape", std::vector(tensor->sizes.begin(), tensor->sizes.end())},
                    {"data_offsets", {begin, data.size()}}};
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.append(-text.size() % 8, ' ');
  write_file(path, bytes_of(text.size(), 8) + text + data);
}

}  // namespace tiercel
