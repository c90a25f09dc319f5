#include "formats/tensorflow/export/foreign.hpp"

#include "formats/tensorflow/file.hpp"

namespace plait::tensorflow {
namespace {

struct Store {
  void operator()(bool flag) const { value.set_b(flag); }
  void operator()(int number) const { value.set_i(number); }
  void operator()(const std::string& text) const { value.set_s(text); }
  void operator()(DType dtype) const { value.set_type(data_type_of(dtype)); }
  void operator()(const proto::AttrValue& whole) const { value = whole; }
  void operator()(const Shape& numbers) const {
    value.mutable_list()->mutable_i()->Add(numbers.begin(), numbers.end());
  }
  void operator()(const std::vector<DType>& dtypes) const {
    auto& list = *value.mutable_list();
    for (const DType dtype : dtypes) list.add_type(data_type_of(dtype));
  }

  proto::AttrValue& value;
};

const Attribute* find(const Call& call, std::string_view name) {
  const Attributes& attributes = call.output().node().attributes;
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  return found != attributes.end() ? &*found : nullptr;
}

}  // namespace

const Op foreign_op{.name = "tensorflow"};

proto::AttrValue shape_value(const std::optional<Shape>& shape) {
  proto::AttrValue value;
  store(shape, *value.mutable_shape());
  return value;
}

Tensor foreign(std::string_view op, const std::vector<Input>& inputs,
               const std::vector<TfAttribute>& tf_attributes, const ForeignOptions& options) {
  auto def = std::make_shared<proto::NodeDef>();
  def->set_op(std::string(op));
  for (const auto& [name, value] : tf_attributes)
    std::visit(Store{add_attribute(*def, name)}, value);
  Tensors operands;
  for (const auto& [attribute, x] : inputs) {
    if (!attribute.empty() && find_attribute(*def, attribute) == nullptr)
      add_attribute(*def, attribute).set_type(data_type_of(x.dtype()));
    operands.push_back(x);
  }
  std::ranges::copy(options.controls, std::back_inserter(operands));
  Tensor result =
      make_placeholder(options.type ? *options.type : Type{operands.at(0).dtype(), {}, false});
  Node& node = result.node();
  node.op = &foreign_op;
  node.origin = OriginScope::current();
  node.inputs = std::move(operands);
  node.attributes = {
      {"def", std::shared_ptr<const void>(def)}, {"inputs", inputs.size()}, {"port", options.port}};
  return result;
}

const proto::NodeDef& def_of(const Tensor& node) {
  return *static_cast<const proto::NodeDef*>(
      Call(node).attr<std::shared_ptr<const void>>("def").get());
}

bool has_attribute(const Call& call, std::string_view attribute) {
  return find(call, attribute) != nullptr;
}

Tensor vector_of(const Call& call, std::string_view attribute) {
  const auto* pending = std::get_if<Pending>(&find(call, attribute)->value);
  if (pending == nullptr) return tensor(call.ints(attribute));
  const Tensor numbers = astype(call.input(pending->input), DType::int64);
  return has_rank(numbers, 1) ? numbers : reshape(numbers, {-1});
}

}  // namespace plait::tensorflow
