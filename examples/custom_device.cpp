// A custom device: a toy accelerator that supports only matmul. A graph trains one layer on it, and
// the next layer on the CPU.
#include <atomic>
#include <cstring>
#include <iostream>
#include <plait/plait.hpp>

using plait::DeviceArray;
using plait::DevicePointer;
using plait::DType;
using plait::Shape;
using plait::Tensor;

namespace {

std::atomic<int> matmuls{0};

class MatmulDevice : public plait::CustomDevice {
 public:
  void* allocate(std::size_t bytes) override { return ::operator new(bytes); }
  void release(void* memory) noexcept override { ::operator delete(memory); }
  void upload(std::span<const std::byte> source, DevicePointer destination) override {
    std::memcpy(address(destination), source.data(), source.size());
  }
  void download(DevicePointer source, std::span<std::byte> destination) override {
    std::memcpy(destination.data(), address(source), destination.size());
  }

  [[nodiscard]] bool supports(const plait::Primitive& call) const override {
    return call.name == "matmul" && call.output.dtype == DType::float32 &&
           call.output.shape.size() == 2;
  }

  void run(const plait::Primitive& call) override {
    const DeviceArray& a = call.inputs[0];
    const DeviceArray& b = call.inputs[1];
    for (std::int64_t row = 0; row < a.shape[0]; ++row) {
      for (std::int64_t column = 0; column < b.shape[1]; ++column) {
        float total = 0;
        for (std::int64_t k = 0; k < a.shape[1]; ++k) total += at(a, row, k) * at(b, k, column);
        at(call.output, row, column) = total;
      }
    }
    ++matmuls;
  }

 private:
  static void* address(DevicePointer place) {
    return static_cast<std::byte*>(place.memory) + place.offset;
  }
  static float& at(const DeviceArray& x, std::int64_t row, std::int64_t column) {
    return static_cast<float*>(address(x.data))[(row * x.strides[0]) + (column * x.strides[1])];
  }
};

Tensor dense(const char* name, const plait::Device& device, const Tensor& x, std::int64_t width) {
  const plait::VariableScope names(name);
  const plait::DeviceScope place(device);
  return matmul(x, plait::get_variable("weights", {.shape = Shape{x.shape(1), width}}));
}

}  // namespace

int main() try {
  const plait::Device toy = plait::register_device("toy", std::make_unique<MatmulDevice>());
  const Tensor x = placeholder(DType::float32, Shape{plait::unknown_dim, 3}, "x");
  const Tensor y = dense("second", {"/cpu:0"}, relu(dense("first", toy, x, 16)), 1);
  const Tensor loss = mean(square(y - abs(sum(x, 1, plait::keepdims))));
  const Tensor train = plait::optim::Adam({.lr = 0.02}).minimize(loss);

  const plait::Session session({.log_device_placement = true});
  session.run(plait::global_variables_initializer());
  const plait::Feeds feeds{{x, plait::randn({64, 3})}};
  std::cout << "first loss: " << session.run(loss, feeds).item<float>() << '\n';
  for (int step = 0; step < 200; ++step) session.run(train, feeds);
  std::cout << "last loss: " << session.run(loss, feeds).item<float>() << '\n'
            << "products on " << toy.name() << ": " << matmuls << '\n';
} catch (const std::exception& error) {
  std::cerr << "custom_device: " << error.what() << '\n';
  return 1;
}
