// What C++ users have beyond a plain load(): bytes, sequences, and rules of their own.
#include "checks.hpp"

namespace plait::checks {
namespace {

using testing::ElementsAre;

// Protobuf's wire format, for fields below 16 and values below 128.
std::string number(int field, int value) {
  return {static_cast<char>(field << 3), static_cast<char>(value)};
}
std::string part(int field, const std::string& bytes) {
  return std::string{static_cast<char>((field << 3) | 2), static_cast<char>(bytes.size())} + bytes;
}

/// The TypeProto of floats of any shape.
const std::string floats = part(1, number(1, 1));

/// A model of one node, from "x" to "y". `node` holds its other fields.
Model one_node(const std::string& node, const std::string& input_type) {
  const std::string graph = part(1, part(1, "x") + part(2, "y") + node) +
                            part(11, part(1, "x") + part(2, input_type)) + part(12, part(1, "y"));
  const std::string file = part(7, graph) + part(8, number(2, 18));
  return load(std::as_bytes(std::span(file)));
}

using Onnx = OnCpu;

TEST_F(Onnx, ARuleGivesAnOpItsMeaning) {
  const std::string node = part(4, "Rows") + part(7, "my");
  EXPECT_THAT([&] { one_node(node, floats); }, fails_with("my.Rows"));
  register_onnx_rule("my.Rows", [](const SourceNode& n) {
    return Tensors{n.inputs[0] * n.inputs[0].shape(0) * n.attr("factor", 0.5)};
  });
  const Model model = one_node(node, floats);
  register_onnx_rule("my.Rows", nullptr);
  EXPECT_THAT(model(tensor({1.F, 3.F})).to_vector<float>(), ElementsAre(1, 3));
  EXPECT_THAT(model(tensor({1.F})).to_vector<float>(), ElementsAre(0.5));
}

TEST_F(Onnx, ASequenceIsOneValue) {
  const Model model = one_node(part(4, "SequenceErase"), part(4, part(1, floats)));
  EXPECT_TRUE(model.inputs()[0].is_sequence && model.outputs()[0].is_sequence);
  const Tensor rest = model(as_sequence({tensor({1.F, 2.F}), tensor({3.F})}));
  ASSERT_EQ(items_of(rest).size(), 1);
  EXPECT_THAT(items_of(rest)[0].to_vector<float>(), ElementsAre(1, 2));
  EXPECT_THAT([&] { model(tensor({1.F})); }, fails_with("must be a sequence"));
  EXPECT_THAT([&] { relu(rest); }, fails_with("tensors, not sequences"));
}

}  // namespace
}  // namespace plait::checks
