#include "ir/builder/builder.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/builder/refusals.h"
#include "ir/builder/state.h"
#include "ir/scalar/rewrite.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;

// Sizes 0 and 1 change what broadcasts and what is contiguous, so they are never left symbolic.
Sizes specialized(Sizes sizes) {
  for (Sym& size : sizes) {
    if (size < 2) size = size.pin();
    if (size < 0) fail("a size cannot be negative, but got {}", describe(sizes));
  }
  return sizes;
}

// Raises unless the rank is allowed, and the elements can be counted. As in strides, a 0 counts as 1.
void require_countable(const Sizes& sizes) {
  require_rank(sizes.size());
  Sym count = 1;
  for (const Sym& size : sizes) count = count * std::max<int64_t>(size.hint(), 1);
}

void require_real(DType dtype) {
  if (is_complex(dtype)) throw Unsupported(fmt::format("Tiercel does not have it for {}", name_of(dtype)));
}

Geometry with_pairs(Geometry geometry) {
  for (Sym& stride : geometry.strides) stride = stride * 2;
  geometry.sizes.emplace_back(2);
  geometry.strides.emplace_back(1);
  return geometry;
}

TensorRef as_pairs(const TensorRef& tensor) {
  return {with_pairs(tensor), real_type(tensor.dtype), tensor.offset * 2, tensor.storage, -1, tensor.detached,
          tensor.device};
}

bool any_zero(const Sizes& sizes) { return Geometry{sizes, {}}.empty(); }

bool same_layout(const TensorRef& tensor, const TraceNode& node, const Sizes& strides) {
  if (!tensor.offset.is(0) || !same(tensor.sizes, node.sizes)) return false;
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    if (!tensor.sizes[dim].is(1) && !same(tensor.strides[dim], strides[dim])) return false;
  }
  return true;
}

// The node's own coordinates for an element of a view of it. They are worked out for the whole view, whose ranges are
// known, and only then applied to `index`, which may stray outside them under a mask.
Index coordinates(const TensorRef& tensor, const Index& index, const TraceNode& node) {
  if (node.sizes.size() == 1) return {tensor.offset + dot(index, tensor.strides)};
  const Sizes strides = node.strides();
  if (same_layout(tensor, node, strides)) return index;
  const Sym flat = tensor.offset + dot(loop_vars(tensor.sizes), tensor.strides);
  Index coords(node.sizes.size());
  Sym outer = 0;
  for (const int dim : node.order) {
    if (node.sizes[dim].is(1)) continue;
    const Sym steps = flat / strides[dim];
    coords[dim] = steps - outer * node.sizes[dim];
    outer = steps;
  }
  return at_index(index)(coords);
}

// On a GPU a float that no integer can hold saturates, and reaches a uint8 through int64. That is spelt out, since
// constants are folded by the CPU's rule, which gives the least integer.
Expr cast_on(Device device, const Expr& x, DType dtype) {
  if (!device.is_gpu() || !is_float(x->type) || !is_integer(dtype)) return cast(x, dtype);
  const DType type = dtype == DType::UInt8 ? DType::Int64 : compute_type(dtype);
  const long double limit = type == DType::Int64 ? 0x1p63L : 0x1p31L;
  const Expr whole = select(x >= limit, constant(type, limit - 1), cast(x, type));
  return cast(type == DType::Int32 && x->type == DType::Float32 ? select(ne(x, x), 0, whole) : whole, dtype);
}

}  // namespace

int Builder::add_symbol(int64_t hint) {
  hints_.push_back(hint);
  return static_cast<int>(hints_.size()) - 1;
}

void Builder::require_here(const TensorRef& tensor) const {
  if (tensor.device != device_)
    throw Unsupported(fmt::format("it has tensors on both {} and {}", name_of(device_), name_of(tensor.device)));
}

void Builder::require_libraries() const {
  if (device_.is_gpu() && setting_.leans_on_host) throw Unsupported("on a GPU, the host's own libraries run it");
}

void Builder::claim_device() {
  if (std::exchange(has_device_, true) && trace_.device != device_)
    throw Unsupported(fmt::format("it works on both {} and {}", name_of(trace_.device), name_of(device_)));
  trace_.device = device_;
}

TensorRef Builder::input(int slot, DType dtype, Geometry geometry, Device device) {
  const Sym span = span_of(geometry) * (is_complex(dtype) ? 2 : 1);
  const int id =
      trace_.add({.kind = Kind::Input, .dtype = real_type(dtype), .sizes = {span}, .order = {0}, .slot = slot});
  storages_.push_back({id, id});
  return {std::move(geometry), dtype, 0, static_cast<int>(storages_.size()) - 1, identities_++, false, device};
}

bool Builder::holds(const Expr& condition) {
  const bool outcome = evaluate(condition, hints_) != 0;
  if (!is_constant(condition)) scalar_conditions_.push_back(outcome ? condition : ~condition);
  return outcome;
}

double Builder::pin(const Expr& real) {
  const Expr value = from_bits(DType::Float64, evaluate(real, hints_));
  holds((eq(real, value) & eq(copysign(1, real), copysign(1, value))) | (is_nan(real) & is_nan(value)));
  return std::bit_cast<double>(value->bits);
}

TensorRef Builder::view(const TensorRef& base, Geometry geometry, const Sym& offset) {
  geometry.sizes = specialized(std::move(geometry.sizes));
  require_countable(geometry.sizes);
  // An empty view may start anywhere, but that must be an address.
  static_cast<void>(Sym(offset.hint()) * size_of(base.dtype));
  return {std::move(geometry), base.dtype,    offset,      base.storage,
          identities_++,       base.detached, base.device, base.conjugated};
}

TensorRef Builder::pairs_of(const TensorRef& tensor) {
  const TensorRef pairs = as_pairs(tensor);
  return view(pairs, pairs, pairs.offset);
}

Sym Builder::storage_size(const TensorRef& tensor) const {
  const Sym reals = trace_.nodes[version_of(tensor)].numel();
  return is_complex(tensor.dtype) ? reals / 2 : reals;
}

TensorRef Builder::restride(const TensorRef& tensor, const TensorRef& view) {
  if (view.storage != tensor.storage) bug("a tensor was given another's storage");
  TensorRef& changed = restrided_[tensor.identity] = view;
  changed.identity = tensor.identity;
  return changed;
}

const TensorRef& Builder::current(const TensorRef& tensor) const {
  const auto found = restrided_.find(tensor.identity);
  return found == restrided_.end() ? tensor : found->second;
}

Expr Builder::load(const TensorRef& tensor, const Index& index, const Expr& mask) const {
  if (std::ssize(index) != tensor.rank()) bug("an index has the wrong rank");
  require_real(tensor.dtype);
  if (tensor.empty()) return constant(tensor.dtype, 0);
  // As in eager, a GPU's kernel takes a number from the CPU as an argument.
  if (device_.is_gpu() && !tensor.device.is_gpu() && tensor.rank() == 0) {
    if (const std::optional<Arg> number = state_.peek(tensor)) return cast(number->number(), tensor.dtype);
  }
  require_here(tensor);
  const int id = version_of(tensor);
  Index coords = coordinates(tensor, index, trace_.nodes[id]);
  const auto parts = parts_.find(id);
  if (parts == parts_.end() || !coords.back().is_constant())
    return tiercel::load(id, tensor.dtype, std::move(coords), mask);
  const int part = parts->second[coords.back().is(1) ? 1 : 0];
  coords.pop_back();
  return tiercel::load(part, tensor.dtype, std::move(coords), mask);
}

Complex Builder::load_complex(const TensorRef& tensor, const Index& index, const Expr& mask) const {
  if (!is_complex(tensor.dtype)) return {load(tensor, index, mask), constant(tensor.dtype, 0)};
  const auto part = [&](int64_t place) {
    TensorRef each = as_pairs(tensor);
    each.sizes.pop_back();
    each.strides.pop_back();
    each.offset = each.offset + place;
    return load(each, index, mask);
  };
  return {part(0), tensor.conjugated ? -part(1) : part(1)};
}

TraceNode Builder::new_node(Kind kind, DType dtype, Geometry& geometry) {
  require_real(dtype);
  claim_device();
  geometry.sizes = specialized(std::move(geometry.sizes));
  require_countable(geometry.sizes);
  if (geometry.strides.empty()) geometry.strides = contiguous_strides(geometry.sizes);
  TraceNode node{
      .kind = kind, .dtype = dtype, .sizes = geometry.sizes, .order = order_by_stride(geometry), .origin = origin_};
  if (!geometry.empty() && !is_dense_in(geometry, node.order)) bug("a new tensor has gaps");
  // The same values, but in the form that lets later views of the tensor simplify.
  const Sizes strides = node.strides();
  for (int dim = 0; dim < geometry.rank() && !geometry.empty(); ++dim) {
    if (!geometry.sizes[dim].is(1)) geometry.strides[dim] = strides[dim];
  }
  static_cast<void>(node.bytes().hint());  // raises if the byte count overflows
  node.extents = geometry.sizes;
  return node;
}

TensorRef Builder::add_tensor(TraceNode node, Geometry geometry) {
  const DType dtype = node.dtype;
  storages_.push_back({trace_.add(std::move(node)), -1});
  return {std::move(geometry), dtype, 0, static_cast<int>(storages_.size()) - 1, identities_++, false, device_};
}

TensorRef Builder::map(DType dtype, Geometry geometry, const Element& element) {
  TraceNode node = new_node(Kind::Map, dtype, geometry);
  node.body = geometry.empty() ? constant(dtype, 0) : cast_on(device_, element(loop_vars(node.extents)), dtype);
  return add_tensor(std::move(node), std::move(geometry));
}

TensorRef Builder::map_complex(DType dtype, const Geometry& geometry, const ComplexElement& element) {
  const DType type = real_type(dtype);
  Complex value;
  const TensorRef real = map(type, geometry, [&](const Index& i) { return (value = element(i)).real; });
  const TensorRef imag = map(type, real, [&](const Index&) { return value.imag; });
  TensorRef result = map(type, with_pairs(real), [&](const Index& i) {
    const Index place(i.begin(), i.end() - 1);
    return select(nonnegative(-i.back()), load(real, place), load(imag, place));
  });
  parts_[version_of(result)] = {version_of(real), version_of(imag)};
  static_cast<Geometry&>(result) = real;
  result.dtype = dtype;
  return result;
}

TensorRef Builder::uninitialized(DType dtype, Geometry geometry) {
  TraceNode node = new_node(Kind::Blank, dtype, geometry);
  return add_tensor(std::move(node), std::move(geometry));
}

TensorRef Builder::reduce(Combine combine, DType dtype, Geometry geometry, const Sizes& window,
                          const Reduced& element) {
  TraceNode node = new_node(Kind::Reduce, dtype, geometry);
  for (Sym& extent : specialized(window)) node.extents.push_back(std::move(extent));
  if (any_zero(node.extents)) {
    return map(dtype, std::move(geometry), [&](const Index&) { return identity_of(combine, dtype); });
  }
  const Index vars = loop_vars(node.extents);
  require_countable(node.extents);
  const auto split = vars.begin() + geometry.rank();
  node.combine = combine;
  node.body = cast(element(Index(vars.begin(), split), Index(split, vars.end())), compute_type(dtype));
  return add_tensor(std::move(node), std::move(geometry));
}

TensorRef Builder::scan(Combine combine, DType dtype, const Sizes& sizes, int axis, const Element& element) {
  Geometry geometry{sizes, {}};
  if (sizes.empty() || geometry.empty() || sizes[axis] == 1) return map(dtype, std::move(geometry), element);
  TraceNode node = new_node(Kind::Scan, dtype, geometry);
  node.combine = combine;
  node.axis = axis;
  node.body = cast(element(loop_vars(node.extents)), compute_type(dtype));
  return add_tensor(std::move(node), std::move(geometry));
}

TensorRef Builder::call(Routine routine, DType dtype, Geometry geometry, const std::vector<TensorRef>& operands,
                        const Expr& body) {
  TraceNode node = new_node(Kind::Call, dtype, geometry);
  node.body = body;
  node.routine = std::move(routine);
  for (const TensorRef& operand : operands) {
    if (operand.empty()) bug("a routine was given an empty operand");
    node.windows.push_back({operand.sizes, load(operand, loop_vars(operand.sizes))});
  }
  return add_tensor(std::move(node), std::move(geometry));
}

void Builder::check(const Sizes& domain, const Element& is_bad, const Element& offender, Failure failure) {
  if (any_zero(domain)) return;
  const auto offence = [&](const Index&, const Index& i) {
    return select(is_bad(i), maximum(cast(offender(i), DType::Int64), kNoOffender + 1), kNoOffender);
  };
  const Expr body = offence({}, loop_vars(domain));
  if (same(body, constant(DType::Int64, kNoOffender))) return;
  Hasher hasher;
  for (const Sym& extent : domain) hasher.add(extent.fingerprint());
  if (!checks_made_.insert(hasher.add(body->fingerprint).finish()).second) return;
  // Writes land when their segment ends, and those before a failed check must land.
  if (!written_.empty() || has_stores_) throw NeedsNewSegment{};
  const TensorRef worst = reduce(Combine::Max, DType::Int64, {}, domain, offence);
  trace_.add({.kind = Kind::Check,
              .origin = origin_,
              .body = load(worst, {}),
              .error = failure.kind,
              .message = std::move(failure.message),
              .limit = failure.limit});
}

bool Builder::covers_storage(const TensorRef& tensor) const {
  if (is_complex(tensor.dtype)) return covers_storage(as_pairs(tensor));
  return tensor.offset == 0 && tensor.numel() == storage_size(tensor) && is_dense(tensor);
}

void Builder::set_version(const TensorRef& tensor, int version) {
  require_here(tensor);
  claim_device();
  Storage& storage = storages_[tensor.storage];
  if (storage.version == storage.input) written_.push_back(slot_of(tensor));
  storage.version = version;
}

void Builder::bump_version(const TensorRef& tensor) {
  if (is_input(tensor) && !std::exchange(storages_[tensor.storage].is_bumped, true)) bumped_.push_back(slot_of(tensor));
}

void Builder::assign(const TensorRef& destination, const Element& element) {
  require_real(destination.dtype);
  if (destination.empty()) return;
  if (covers_storage(destination)) {
    set_version(destination, version_of(map(destination.dtype, destination, element)));
    return;
  }
  store(destination, element);
}

void Builder::store(const TensorRef& destination, const Element& element) {
  add_scatter(destination, destination.sizes, Combine::Replace, true,
              [&](const Index& i) { return Update{i, element(i)}; });
}

void Builder::overwrite(const TensorRef& destination, const TensorRef& result) {
  if (destination.empty()) return;
  if (is_complex(destination.dtype) &&
      (destination.dtype != result.dtype || destination.conjugated != result.conjugated)) {
    TensorRef stored =
        map_complex(destination.dtype, {destination.sizes, preserved_strides(destination)}, [&](const Index& i) {
          const Complex z = load_complex(result, i);
          return Complex{z.real, destination.conjugated ? -z.imag : z.imag};
        });
    stored.conjugated = destination.conjugated;
    return overwrite(destination, stored);
  }
  if (is_complex(destination.dtype)) return overwrite(as_pairs(destination), as_pairs(result));
  const TraceNode& node = trace_.nodes[version_of(result)];
  if (destination.dtype == result.dtype && result.storage != destination.storage && !is_input(result) &&
      same_layout(result, node, node.strides()) && same_layout(destination, node, node.strides()) &&
      covers_storage(destination)) {
    set_version(destination, version_of(result));
    return;
  }
  assign(destination, [&](const Index& i) { return load(result, i); });
}

void Builder::scatter(const TensorRef& destination, const Sizes& domain, Combine combine,
                      const std::function<Update(const Index&)>& update) {
  if (destination.empty() || any_zero(domain)) return;
  if (is_half(destination.dtype) && (combine == Combine::Sum || combine == Combine::Product))
    return scatter_in_float32(destination, specialized(domain), combine, update);
  add_scatter(destination, specialized(domain), combine, false, update);
}

// Rounding after each update would stop a bfloat16 count at 256.
void Builder::scatter_in_float32(const TensorRef& destination, const Sizes& domain, Combine combine,
                                 const std::function<Update(const Index&)>& update) {
  // A few updates must not cost a pass over the whole destination. Both ways give one result, so this needs no guard.
  const bool are_few = product(domain).hint() < destination.numel().hint();
  const auto copy = [&](const TensorRef& from, const TensorRef& to) {
    if (!are_few) return assign(to, [&](const Index& i) { return load(from, i); });
    add_scatter(to, domain, Combine::Replace, false, [&](const Index& i) {
      const Index where = update(i).where;
      return Update{where, load(from, where)};
    });
  };
  const TensorRef totals = uninitialized(DType::Float32, {destination.sizes, {}});
  copy(destination, totals);
  add_scatter(totals, domain, combine, false, [&](const Index& i) {
    const auto [where, value] = update(i);
    return Update{where, cast_on(device_, value, destination.dtype)};
  });
  copy(totals, destination);
}

bool Builder::may_read(const Expr& x, int version) const {
  bool found = false;
  for_each_load({&x, 1}, [&](const Expr& load) {
    found = found || load->id == version || (trace_.inputs_overlap && trace_.nodes[load->id].kind == Kind::Input);
  });
  return found;
}

void Builder::add_scatter(const TensorRef& destination, const Sizes& domain, Combine combine, bool distinct,
                          const std::function<Update(const Index&)>& update) {
  require_real(destination.dtype);
  for (int dim = 0; dim < destination.rank(); ++dim) {
    if (destination.sizes[dim] > 1 && destination.strides[dim] == 0) {
      fail("more than one element of the written-to tensor refers to a single memory location; clone it first");
    }
  }
  if (!has_no_overlap(destination)) throw Unsupported("writing to a tensor whose elements may overlap");
  const int base = version_of(destination);
  const Index vars = loop_vars(domain);
  require_countable(domain);
  auto [where, value] = update(vars);
  if (std::ranges::any_of(where, [&](const Sym& coord) { return may_read(position(coord), base); })) {
    throw Unsupported("writing through indices that share memory with the destination");
  }
  value = cast_on(device_, value, destination.dtype);
  if (may_read(value, base)) {
    Expr early = value;
    value = load(map(destination.dtype, {domain, {}}, [&](const Index&) { return early; }), vars);
  }
  set_version(
      destination,
      trace_.add({.kind = Kind::Scatter,
                  .dtype = destination.dtype,
                  .sizes = trace_.nodes[base].sizes,
                  .order = trace_.nodes[base].order,
                  .origin = origin_,
                  .extents = domain,
                  .body = value,
                  .combine = combine,
                  .target = tiercel::load(base, destination.dtype, coordinates(destination, where, trace_.nodes[base])),
                  .distinct = distinct,
                  .home = trace_.home_of(base)}));
}

Trace Builder::finish(std::vector<int> outputs) && {
  trace_.outputs = std::move(outputs);
  for (const Storage& storage : storages_) {
    if (storage.input >= 0 && storage.version != storage.input)
      trace_.commits.push_back({storage.input, storage.version});
  }
  return std::move(trace_);
}

}  // namespace tiercel
