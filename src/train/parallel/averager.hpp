// Averaging gradients over the ranks. It happens when they are first used for anything but
// accumulation, so gradients that accumulate over several batches are sent once.
#pragma once

#include <memory>
#include <vector>

#include "autograd/backward_filter.hpp"

namespace plait::optim {

class Averager : public std::enable_shared_from_this<Averager> {
 public:
  /// Registers the Averager, so that the free functions below find it for as long as it exists.
  static std::shared_ptr<Averager> make(Tensors parameters, std::size_t bucket_bytes);

  [[nodiscard]] const Tensors& parameters() const { return parameters_; }
  [[nodiscard]] bool serves_any(const Tensors& parameters) const;

  /// This rank's fraction of the current batch, as a scalar. The shares of all ranks sum to one.
  [[nodiscard]] Tensor share() const;
  /// With `is_ambiguous`, the next backward pass might belong to an earlier batch, and so throws.
  void set_share(double share, bool is_ambiguous);
  /// Sets the share from this rank's number of examples. All ranks must call it.
  void set_examples(std::int64_t count);
  /// Gives all ranks equal shares again.
  void reset_share();
  /// A counter that changes with each backward pass and each average, compiled or not.
  [[nodiscard]] std::uint64_t activity() const;

  /// True once shares are being set before the backward passes that they apply to.
  [[nodiscard]] bool weights_each_pass() const;
  /// Prepares the gradients for a backward pass with the share of `leader`. Returns the factor for
  /// what that pass adds to them, or an undefined tensor if there are no gradients to add to.
  Tensor begin_pass(const Averager& leader) const;
  /// This rank's fraction of the sum of `count` over the ranks that have examples. Every rank that
  /// runs the backward pass must call it.
  [[nodiscard]] Tensor share_of(const Tensor& count) const;

  /// Does nothing if the gradients are known to be averaged already. Averaging them again would
  /// only cost time, so it need not detect every such case.
  void average();
  /// Marks the current gradients as averaged.
  void accept() { accepted_stamp() = stamp(); }

 private:
  /// Changes whenever a gradient is assigned.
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
  /// The parameters of lazy layers, which have yet to receive the values of rank 0.
  Tensors unsized_;
  std::size_t bucket_bytes_;
  /// The share, and the weight that backward passes have given the current gradients. They are
  /// variables because compiled steps use them.
  Tensor share_;
  Tensor weight_;
  bool weights_each_pass_ = false;
  bool is_ambiguous_ = false;
  Stamp accepted_eagerly_;
  Stamp accepted_in_trace_;
};

/// x times the scalar `weight`. A weight of zero gives zero even for NaN, which is the mean of no
/// examples.
Tensor weighted(const Tensor& x, const Tensor& weight);

/// The Averagers that serve any of `parameters`, oldest first.
std::vector<std::shared_ptr<Averager>> averagers_of(const Tensors& parameters);

/// Makes the ranks' backward passes over their parts of a batch add up to the pass over all of it.
/// Null unless `root` depends on parameters whose Averager weights each pass.
std::unique_ptr<BackwardFilter> make_rank_weighting(const Tensor& root);

// Call these before and after a change to the gradients that does not commute with averaging, such
// as clipping. They do nothing for parameters that no Averager serves.
void average_gradients(const Tensors& parameters);
void accept_gradients(const Tensors& parameters);

}  // namespace plait::optim
