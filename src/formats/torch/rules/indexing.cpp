// Ops that read or write at positions given by indices or masks.
#include "plait/indexing.hpp"

#include "formats/torch/memory.hpp"
#include "formats/torch/rules/families.hpp"
#include "ops/records.hpp"

namespace plait::torch {
namespace {

Subscript subscript_of(const Node& n) {
  Subscript subscript;
  for (const Argument& item : n.list("indices")) {
    if (item.kind == Argument::Kind::none) {
      subscript.emplace_back(Slice{});
    } else {
      const Tensor indices = tensor_of(item);
      subscript.emplace_back(indices.dtype() == DType::uint8 ? astype(indices, DType::bool_)
                                                             : indices);
    }
  }
  return subscript;
}

/// x, plus `updates` at its row-major `positions`.
Tensor added_at(const Tensor& x, const Tensor& positions, const Tensor& updates) {
  const Tensor terms = broadcast_to(astype(updates, x.dtype()), shape_of(positions));
  return reshaped_like(scatter_add(flatten(x), flatten(positions), flatten(terms), 0), x);
}

Tensor put_by_subscript(const Node& n) {
  const Tensor values = n["values"];
  if (n.flag("accumulate"))
    return added_at(n[0], index(positions_in(n[0]), subscript_of(n)), values);
  return index_put(n[0], subscript_of(n), values);
}

/// The vector "index", shaped to pick whole slices along "dim".
Tensor slice_indices(const Node& n) { return along(n.axis("dim"), n[0].ndim(), n["index"]); }

/// The largest or the smallest update at each position, and x where there is none.
Tensor extremes_at(const Tensor& x, const Tensor& positions, const Tensor& updates, bool smallest) {
  // Where a position repeats, the last wins.
  const Tensor order = argsort(flatten(updates), 0, smallest);
  return reshaped_like(
      put_along_axis(flatten(x), take(flatten(positions), order), take(flatten(updates), order), 0),
      x);
}

Tensor reduced_at(const Tensor& x, const Tensor& positions, const Tensor& updates,
                  std::string_view reducer, bool includes_x) {
  if (reducer == "amax" || reducer == "amin") {
    const Tensor extremes = extremes_at(x, positions, updates, reducer == "amin");
    return includes_x ? (reducer == "amin" ? minimum : maximum)(x, extremes) : extremes;
  }
  if (reducer != "sum" && reducer != "add" && reducer != "mean")
    fail("the reduction \"{}\" is not supported", reducer);
  if (includes_x && reducer != "mean") return added_at(x, positions, updates);
  const Tensor hits = added_at(broadcast_like(int64_tensor(0), x), positions, int64_tensor(1));
  Tensor total = added_at(includes_x ? x : where(hits > 0, 0, x), positions, updates);
  if (reducer != "mean") return total;
  const Tensor count = astype(includes_x ? hits + 1 : maximum(hits, 1), x.dtype());
  return is_floating(x.dtype()) ? total / count : floor_divide(total, count);
}

Tensor scattered(const Node& n) {
  const Tensor indices = n["index"];
  const std::string_view reducer = n.text("reduce", n.op == "aten.scatter_add" ? "sum" : "");
  if (reducer.empty()) return scatter(n[0], n.axis("dim"), indices, n.cast(3));
  // The indices cover a corner of the updates.
  const Tensor updates = n[3].ndim() == 0
                             ? broadcast_like(n.cast(3), indices)
                             : slice(n.cast(3), Integers(indices.ndim(), 0), shape_of(indices));
  return reduced_at(n[0], gather(positions_in(n[0]), n.axis("dim"), indices), updates, reducer,
                    n.flag("include_self", true));
}

Tensor scattered_by_mask(const Node& n) {
  const Tensor mask = broadcast_like(n["mask"], n[0]);
  // An extra element gives the gather something to read even if the mask is all false.
  const Tensor source = pad(flatten(n["source"]), {1, 0});
  return where(mask, reshaped_like(take(source, cumulative_sum(flatten(mask))), n[0]), n[0]);
}

Tensor selected_by_mask(const Node& n) {
  const Tensors both = broadcast_together({n[0], n["mask"]});
  return index(flatten(both[0]), {flatten(both[1])});
}

/// For each of `values`, how many elements along the last axis of `sorted` come before it.
Tensor ranks_among(const Tensor& sorted, const Tensor& values, bool after_equals) {
  const Tensor bounds = sorted.ndim() > 1 ? expand_dims(sorted, -2) : sorted;
  const Tensor x = expand_dims(values, -1);
  return sum(~(after_equals ? x < bounds : x <= bounds), -1);
}

Tensor is_among(const Node& n) {
  const Tensor found = any(expand_dims(n[0], -1) == flatten(n[1]), -1);
  return n.flag("invert") ? ~found : found;
}

Tensor counted_in_bins(const Node& n) {
  const Tensor bins = maximum(max(n[0]) + 1, n.tensor_or("minlength", 0));
  const Tensor weights = n.has("weights") ? n.cast("weights") : ones_like(n[0]);
  return scatter_add(zeros(bins, {.dtype = n.dtype()}), n[0], weights, 0);
}

/// The argument padding_idx, which is -1 for none.
std::optional<std::int64_t> padding_row(const Node& n) {
  const std::int64_t row = n.integer("padding_idx", -1);
  return row < 0 ? std::nullopt : std::optional(row);
}

Tensor embedded(const Node& n, std::optional<std::int64_t> padding) {
  const Tensor indices = n["indices"];
  Tensor rows = embedding(indices, n[0], padding);
  if (!n.flag("scale_grad_by_freq")) return rows;
  const Tensor none = broadcast_to(int64_tensor(0), extent(n[0], 0));
  const Tensor uses =
      take(added_at(with_shape(none, {n[0].shape(0)}), indices, int64_tensor(1)), indices);
  return overwritten(rows / expand_dims(astype(uses, rows.dtype()), -1), rows);
}

Tensor embedded_bags(const Node& n) {
  enum Mode : std::uint8_t { by_sum, by_mean, by_max };
  const Tensor indices = n["indices"];
  const Tensor offsets = n["offsets"];
  const Tensor starts = n.flag("include_last_offset") ? slice(offsets, 0, -1) : offsets;
  const Tensor count = extent(starts, 0);
  Tensor rows = embedded(n, std::nullopt);
  if (n.has("per_sample_weights")) rows = rows * expand_dims(n["per_sample_weights"], 1);

  // Padding goes into one more bag, which is then dropped.
  Tensor bags = ranks_among(offsets, arange(extent(indices, 0)), true) - 1;
  if (padding_row(n)) bags = where(indices == *padding_row(n), count, bags);
  const Tensor empty = with_shape(zeros({count + 1, extent(rows, 1)}, {.dtype = rows.dtype()}),
                                  {unknown_dim, unknown_dim});
  const std::int64_t mode = n.integer("mode", by_sum);
  if (mode == by_sum) return slice(scatter_add(empty, expand_dims(bags, 1), rows, 0), 0, -1);
  const Tensor positions = take(positions_in(empty), bags);
  return slice(reduced_at(empty, positions, rows, mode == by_mean ? "mean" : "amax", false), 0, -1);
}

}  // namespace

Rules indexing_rules() {
  return {
      {"index _unsafe_index", [](N n) { return index(n[0], subscript_of(n)); }},
      {"index_put _unsafe_index_put _index_put_impl", put_by_subscript},
      {"index_select", [](N n) { return take(n[0], flatten(n["index"]), n.axis("dim")); }},
      {"index_add",
       [](N n) {
         return scatter_add(n[0], slice_indices(n), scaled(n["source"], n, "alpha"), n.axis("dim"));
       }},
      {"index_copy index_fill",
       [](N n) { return put_along_axis(n[0], slice_indices(n), n[3], n.axis("dim")); }},
      {"take", [](N n) { return take(flatten(n[0]), n[1]); }},
      {"take_along_dim",
       [](N n) {
         return n.has("dim") ? take_along_axis(n[0], n[1], n.axis("dim"))
                             : take(flatten(n[0]), flatten(n[1]));
       }},
      {"gather", [](N n) { return gather(n[0], n.axis("dim"), n["index"]); }},
      {"scatter scatter_add scatter_reduce", scattered},

      {"masked_scatter", scattered_by_mask},
      {"masked_select", selected_by_mask},
      {"nonzero argwhere", [](N n) { return matrix_transpose(nonzero_table(n[0])); }},
      {"nonzero_numpy", [](N n) { return nonzero(n[0]); }},

      {"searchsorted",
       [](N n) { return ranks_among(n[0], n[1], n.flag("right") || n.text("side") == "right"); }},
      {"bucketize", [](N n) { return ranks_among(n[1], n[0], n.flag("right")); }},
      {"isin", is_among},
      {"bincount", counted_in_bins},

      {"embedding", [](N n) { return embedded(n, padding_row(n)); }},
      {"embedding_bag _embedding_bag _embedding_bag_forward_only", embedded_bags},
  };
}

}  // namespace plait::torch
