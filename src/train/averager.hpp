// Averaging gradients over the ranks. It happens when they are first used for more than adding to,
// so gradients that accumulate over several batches travel once.
#pragma once

#include <memory>
#include <vector>

#include "plait/tensor.hpp"

namespace plait::optim {

class Averager {
 public:
  /// The functions below find it for as long as it lives.
  static std::shared_ptr<Averager> make(Tensors parameters, std::size_t bucket_bytes);

  [[nodiscard]] bool serves_any(const Tensors& parameters) const;
  /// This rank's weight, a scalar. Those of all ranks add up to one.
  void set_share(const Tensor& share) const;

  /// Does nothing if the gradients are the averages that it knows. To average those again would
  /// only cost time, so it need not know of all.
  void average();
  /// Takes the present gradients for averages.
  void accept();

 private:
  /// It changes whenever a gradient is assigned.
  using Stamp = std::vector<std::uint64_t>;

  Averager(Tensors parameters, std::size_t bucket_bytes);
  [[nodiscard]] Stamp stamp() const;
  [[nodiscard]] Stamp& accepted_stamp();
  void follow_parameters() const;
  [[nodiscard]] Tensors with_gradients() const;
  void average(const Tensors& bucket) const;

  Tensors parameters_;
  /// Those of lazy layers, which have yet to get the values of rank 0.
  Tensors unsized_;
  std::size_t bucket_bytes_;
  Tensor share_;
  Stamp accepted_eagerly_;
  Stamp accepted_in_trace_;
};

// What changes gradients in a way that does not commute with averaging, as clipping does, stands
// between these two. They do nothing for parameters that no Averager serves.
void average_gradients(const Tensors& parameters);
void accept_gradients(const Tensors& parameters);

}  // namespace plait::optim
