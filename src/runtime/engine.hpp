// The engine behind Model, Session and compile(): it specialises graphs, compiles them, caches the
// results and runs them stage by stage.
//
// There is one rule for staleness. A cached stage serves a call while its guards hold. Its Plans
// serve it until a variable that was folded into them is assigned.
#pragma once

#include <map>
#include <mutex>
#include <unordered_set>

#include "ops/control/control.hpp"
#include "runtime/cache.hpp"
#include "runtime/compiled_stage.hpp"
#include "runtime/growing_caches.hpp"
#include "runtime/new_sizes.hpp"
#include "runtime/weight_cache.hpp"

namespace plait {

class Engine {
 public:
  struct Options {
    /// As in PlanOptions.
    DType precision = DType::float32;
    /// Whether a node runs on the device that its origin names.
    bool follows_placement = false;
    /// Whether a folded variable that changes is folded again. If not, it is assumed to keep
    /// changing, and later Plans read it at run time.
    bool refolds = false;
  };

  /// Runs a stage's static prefix in some way, and returns its outputs. Those are not needed if
  /// nothing follows. `plans` is null if the Request has a mode.
  using Visitor =
      std::function<Tensors(const Stage& stage, const CompiledStage* plans, const Tensors& inputs)>;
  /// The default Visitor: runs the prefix, and records it on the tape.
  static Tensors execute(const Stage& stage, const CompiledStage* plans, const Tensors& inputs);
  /// Appends the launches to `info`, timed over `runs` runs if that is given.
  static Visitor explainer(PlanInfo& info, std::optional<int> runs = {});

  struct Request {
    Device device;
    /// If set, graphs are replayed op by op in this mode, and no Plan is made.
    std::optional<Trace::Mode> mode{};
    Visitor visit = execute;
    /// If set, it may serve a signature that has no Plan yet, and `visit` is then not called.
    NewSizes* new_sizes = nullptr;
    /// The same, for calls that append to caches.
    GrowingCaches* growing_caches = nullptr;
  };

  /// A stage in the cache.
  struct Entry {
    std::shared_ptr<const Stage> stage;
    /// Null until they are needed, and once they are stale. Guarded by the engine's mutex.
    std::shared_ptr<const CompiledStage> plans{};
  };

  /// Engines that are given the same `weights` pack their common weights only once.
  explicit Engine(const Options& options, std::shared_ptr<WeightCache> weights = nullptr)
      : options_(options),
        weights_(weights ? std::move(weights) : std::make_shared<WeightCache>()) {}

  [[nodiscard]] const std::shared_ptr<WeightCache>& weights() const { return weights_; }

  /// Takes the inputs through all stages. A null program returns them as they are.
  Tensors run(std::shared_ptr<const Program> program, Tensors inputs, const Request& request);

  // For a caller that makes its first stage by itself.
  /// The entry for `signature` whose guards hold, or else a new one with the stage from `make`.
  std::shared_ptr<Entry> find_stage(const Key& signature,
                                    const std::function<std::shared_ptr<const Stage>()>& make);
  /// Returns the inputs of Stage::rest, or the outputs if there is no rest.
  Tensors run_stage(Entry& entry, Tensors inputs, const Request& request);

  /// An uncached Plan that shares this engine's weights. It reads `unfolded` at run time.
  /// `stage` is the one that the graph is a part of, if any.
  Plan plan_for(const Dag& graph, Device device, const Tensors& unfolded,
                const Stage* stage = nullptr);
  /// Frees all that it has cached.
  void clear();

 private:
  /// The stages of one signature, which differ in their guards. The oldest comes first.
  using Variants = std::vector<std::shared_ptr<Entry>>;
  using StageCache = Cache<const Variants>;
  /// Enough for the lengths of most sentences. Plans share weights and arenas, so each is small.
  static constexpr std::size_t most_signatures = 128;

  Tensors run(std::shared_ptr<const Program> program, Tensors values, const Request& request,
              StageCache& cache);
  std::optional<Tensors> run_segments(const SegmentedProgram& segments, const Tensors& inputs,
                                      Device device);
  static std::shared_ptr<Entry> cached_stage(const Key& signature, StageCache& cache);
  static std::shared_ptr<Entry> find_stage(
      const Key& signature, const std::function<std::shared_ptr<const Stage>()>& make,
      StageCache& cache);
  std::shared_ptr<const Program> loop_program(const Dag& body,
                                              std::optional<std::size_t> carried_by_chunks = {});
  LoopRunner::Iterate iterate(std::shared_ptr<const Program> program, const Dag& body,
                              const Request& request);
  LoopRunner::Iterate iteration_of(const Dag& body, Request request);
  LoopRunner::Iterate chunk_of(const Dag& body, const Tensors& inputs, std::size_t carried,
                               const Request& request);

  std::shared_ptr<const CompiledStage> plans_of(Entry& entry);
  void drop_stale_plans();
  Tensors unfolded_variables(const Stage& stage);
  Arenas& arenas_on(Device device);

  Options options_;
  std::shared_ptr<WeightCache> weights_;

  std::mutex mutex_;
  std::map<const Backend*, Arenas> arenas_;
  std::weak_ptr<const CompiledStage> newest_;
  /// Without Options::refolds: the ids of the variables that have made Plans stale, and how often
  /// any has.
  std::unordered_set<std::uint64_t> changed_;
  int invalidations_ = 0;

  StageCache stages_{most_signatures};
  /// One loop can meet any number of shapes, and must not evict the stage that it runs in.
  StageCache loop_stages_{most_signatures};
  /// A signature takes one entry for each segment, which is commonly three.
  StageCache segment_stages_{3 * most_signatures};
  Cache<const Program> loop_bodies_{most_signatures};
};

}  // namespace plait
