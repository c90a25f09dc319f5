// Averaging gradients over the ranks. It happens when they are first used for more than adding to,
// so gradients that accumulate over several batches travel once.
#pragma once

#include <memory>
#include <vector>

#include "plait/tensor.hpp"

namespace plait::optim {

class Averager : public std::enable_shared_from_this<Averager> {
 public:
  /// The functions below find it for as long as it lives.
  static std::shared_ptr<Averager> make(Tensors parameters, std::size_t bucket_bytes);

  [[nodiscard]] const Tensors& parameters() const { return parameters_; }
  [[nodiscard]] bool serves_any(const Tensors& parameters) const;

  /// This rank's part of the present batch, a scalar. Those of all ranks add up to one.
  [[nodiscard]] Tensor share() const;
  /// With `is_ambiguous`, a backward pass may as well be for an earlier part, and so throws.
  void set_share(double share, bool is_ambiguous);
  /// The same from this rank's number of examples. All ranks call it.
  void set_examples(std::int64_t count);
  /// Makes all ranks weigh the same again.
  void reset_share();
  /// It changes with each backward pass and each average, compiled or not.
  [[nodiscard]] std::uint64_t activity() const;

  /// True once shares are given ahead of the backward passes that they are for.
  [[nodiscard]] bool weights_each_pass() const;
  /// Readies the gradients for a backward pass with the share of `leader`. Gives the factor for
  /// what that adds to them, which is undefined if they are its own.
  Tensor begin_pass(const Averager& leader) const;
  /// This rank's part of the sum of `count` over the ranks that have examples. All ranks call it,
  /// but for those that skip the backward pass.
  [[nodiscard]] Tensor share_of(const Tensor& count) const;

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
  [[nodiscard]] bool has_gradients() const;
  [[nodiscard]] Tensor gradients_weight() const;
  void wait_for_passes() const;
  [[nodiscard]] Tensors with_gradients() const;
  void average(const Tensors& bucket, const Tensor& weight) const;

  Tensors parameters_;
  /// Those of lazy layers, which have yet to get the values of rank 0.
  Tensors unsized_;
  std::size_t bucket_bytes_;
  /// Variables, since compiled steps use them: the share, and the weight that backward passes have
  /// given the present gradients.
  Tensor share_;
  Tensor weight_;
  bool weights_each_pass_ = false;
  bool is_ambiguous_ = false;
  Stamp accepted_eagerly_;
  Stamp accepted_in_trace_;
};

/// x times the scalar `weight`. Where that is zero so is the result, since a mean over no examples
/// is NaN.
Tensor weighted(const Tensor& x, const Tensor& weight);

/// Those that serve any of `parameters`, the oldest first.
std::vector<std::shared_ptr<Averager>> averagers_of(const Tensors& parameters);

// What changes gradients in a way that does not commute with averaging, as clipping does, stands
// between these two. They do nothing for parameters that no Averager serves.
void average_gradients(const Tensors& parameters);
void accept_gradients(const Tensors& parameters);

}  // namespace plait::optim
