// What a device of the user's own is asked to do.
#include <cstring>

#include "checks.hpp"

namespace plait::checks {
namespace {

using testing::Contains;
using testing::Key;
using testing::Not;

/// Its memory holds every byte inverted, so that nothing but its own methods can read it. It adds
/// float32 vectors.
class Inverter : public CustomDevice {
 public:
  void* allocate(std::size_t bytes) override {
    ++blocks;
    return new Memory(bytes);
  }
  void release(void* memory) noexcept override {
    --blocks;
    delete static_cast<Memory*>(memory);
  }
  void upload(std::span<const std::byte> source, DevicePointer destination) override {
    for (const std::byte value : source) at(destination, destination.offset++) = ~value;
  }
  void download(DevicePointer source, std::span<std::byte> destination) override {
    for (std::byte& value : destination) value = ~at(source, source.offset++);
  }

  [[nodiscard]] bool supports(const Primitive& call) const override {
    offered[call.name] = call;
    return call.name == "add" && call.output.dtype == DType::float32 &&
           call.output.shape.size() == 1;
  }
  void run(const Primitive& call) override {
    for (std::int64_t i = 0; i < call.output.shape[0]; ++i) {
      std::array<float, 1> total{};
      for (const DeviceArray& x : call.inputs) {
        std::array<float, 1> term{};
        download(element(x, i), std::as_writable_bytes(std::span(term)));
        total[0] += term[0];
      }
      upload(std::as_bytes(std::span(total)), element(call.output, i));
    }
    ++additions;
  }

  int blocks = 0;
  int additions = 0;
  mutable std::map<std::string, Primitive> offered;

 private:
  using Memory = std::vector<std::byte>;

  static std::byte& at(DevicePointer place, std::size_t offset) {
    return static_cast<Memory*>(place.memory)->at(offset);
  }
  static DevicePointer element(const DeviceArray& x, std::int64_t i) {
    return {x.data.memory, x.data.offset + (i * x.strides[0] * sizeof(float))};
  }
};

class Custom : public OnCpu {
 protected:
  Inverter* own_ = new Inverter;
  Device device_ = register_device("inverter", std::unique_ptr<CustomDevice>(own_));
};

TEST_F(Custom, RunsWhatItSupportsAndLeavesTheRestToTheCpu) {
  const Function function = of<2>([](const Tensor& x, const Tensor& y) {
    return softmax(reshape(flip(x, 0) + y, {2, 3})) * max(x);
  });
  const Tensors inputs{normal({6}), normal({1})};
  for (const Function& each : {function, Function(compile(function))}) {
    own_->additions = 0;
    const Tensor result = each({inputs[0].to(device_), inputs[1].to(device_)})[0];
    EXPECT_EQ(result.device(), device_);
    expect_close(result, function(inputs)[0]);
    EXPECT_EQ(own_->additions, 1);
  }
  EXPECT_THAT(own_->offered, Contains(Key("softmax")));
  EXPECT_THAT(own_->offered, Contains(Key("exp")));
  EXPECT_THAT(own_->offered, Not(Contains(Key("reshape"))));
}

TEST_F(Custom, IsFoundByItsNameAndGetsItsMemoryBack) {
  EXPECT_EQ(Device(device_.name()), device_);
  const auto blocks_in_a_step = [&] {
    const Tensor x = parameter(normal({5}).to(device_));
    sum(x + x).backward();
    expect_close(x.grad(), full({5}, 2.0));
    return own_->blocks;
  };
  // Cached Plans keep some.
  const int used = blocks_in_a_step();
  const int kept = own_->blocks;
  EXPECT_LT(kept, used);
  blocks_in_a_step();
  EXPECT_EQ(own_->blocks, kept);
  EXPECT_THAT([] { register_device("cpu", std::make_unique<Inverter>()); }, fails_with("cpu"));
}

TEST_F(Custom, TakesItsPartOfAGraph) {
  const GraphScope apart{Graph()};
  const Tensor x = placeholder(DType::float32, {}, "x");
  const auto [w, y] = [&] {
    const DeviceScope place(device_);
    const Variable weights(zeros(3));
    return std::pair<Tensor, Tensor>(weights, x + weights);
  }();
  const Tensor train = optim::SGD({.lr = 0.25}).minimize(sum(square(y)));
  const Session session;
  session.run(global_variables_initializer());
  const Tensor given = normal({3});
  for (int step = 0; step < 2; ++step) session.run(train, {{x, given}});
  expect_close(session.run(w), given * -0.75);
  EXPECT_GE(own_->additions, 2);
}

}  // namespace
}  // namespace plait::checks
