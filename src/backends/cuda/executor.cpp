// A CUDA graph holds fixed addresses, while inputs and outputs move from call to call. So the graph
// works on shadow buffers, which are copied in before it and out after it. A buffer that is not
// aligned for vector accesses gets a shadow buffer too. Where a step or two at either end are all
// that touch an input or an output, those are launched outside the graph, in place of the copy.
#include <algorithm>
#include <numeric>
#include <set>

#include "backends/cuda/branches.hpp"
#include "backends/cuda/launch.hpp"
#include "backends/cuda/libraries/nccl.hpp"
#include "backends/gpu/schedule.hpp"

namespace plait::cuda {
namespace {

/// A GPU copies about this much in the time that a graph saves on one launch.
constexpr std::size_t bytes_worth_a_launch = 4 << 20;

/// A Plan gets the kernels that are best for its own sizes, which may have to be loaded or
/// compiled, once it has run three times in a row or this many times in all.
constexpr int price_of_settling = 32;
constexpr int credit_for_a_repeat = price_of_settling / 2;

using BufferAddresses = std::vector<std::byte*>;

const StreamLaunch& launch_of(const PlanStep& step) {
  return static_cast<const StreamLaunch&>(*step.launch);
}

using Participant = StreamLaunch::Participant;

bool involves(const Plan& plan, Participant participant) {
  return std::ranges::any_of(plan.steps, [&](const PlanStep& step) {
    return launch_of(step).participant() == participant;
  });
}

bool moves(const Buffer& buffer) {
  return (buffer.kind == Buffer::Kind::input && !buffer.is_donated) ||
         buffer.kind == Buffer::Kind::output;
}

/// False for a single op, and where copying the inputs and outputs costs more than a graph saves.
bool gains_from_graph(const Plan& plan) {
  // Unlike a launch, a copy cannot overlap the step before it.
  constexpr std::size_t launches_for_a_copy = 2;
  std::size_t launches_lost = 1;
  for (const Buffer& buffer : plan.buffers) {
    if (moves(buffer)) launches_lost += launches_for_a_copy + (buffer.bytes / bytes_worth_a_launch);
  }
  return plan.steps.size() > launches_lost;
}

/// The steps [first, last) that a graph captures.
struct Captured {
  explicit Captured(const Plan& plan) : last(plan.steps.size()), touches(plan.buffers.size()) {
    constexpr std::size_t most_outside = 3;
    std::vector<std::size_t> first_use(plan.buffers.size(), last);
    std::vector<std::size_t> last_use(plan.buffers.size());
    const auto for_each_buffer = [&](std::size_t step, const auto& visit) {
      std::ranges::for_each(plan.steps[step].reads, visit);
      std::ranges::for_each(plan.steps[step].writes, visit);
    };
    const std::size_t count = last;
    for (std::size_t i = 0; i < count; ++i)
      for_each_buffer(i, [&](int x) { first_use[x] = std::min(first_use[x], last_use[x] = i); });
    const auto may_leave = [&](std::size_t i) {
      const StreamLaunch& launch = launch_of(plan.steps[i]);
      return !launch.checks_indices() && launch.participant() == Participant::none;
    };
    // A small copy is worth one launch, and only if that is as quick to send.
    const auto is_large = [&](int x) { return plan.buffers[x].bytes >= bytes_worth_a_launch; };
    const std::size_t reach = count > 3 * most_outside ? most_outside : 0;
    for (std::size_t i = 0; i < reach && may_leave(i); ++i) {
      for_each_buffer(i, [&](int x) {
        const bool pays = is_large(x) || (i == 0 && plan.steps[i].name == "copy");
        if (moves(plan.buffers[x]) && last_use[x] == i && pays) first = i + 1;
      });
    }
    for (std::size_t i = count - 1; reach > 0 && i >= count - reach && may_leave(i); --i) {
      for_each_buffer(i, [&](int x) {
        if (moves(plan.buffers[x]) && first_use[x] == i && (is_large(x) || i + 1 == count))
          last = i;
      });
    }
    for (std::size_t i = first; i < last; ++i)
      for_each_buffer(i, [&](int x) { touches[x] = true; });
  }

  std::size_t first = 0;
  std::size_t last;
  /// For each buffer.
  std::vector<bool> touches;
};

/// Records an event. During a capture, it makes the graph record the event each time that it runs.
void record(const Owned<CUevent>& event, CUstream stream) {
  PLAIT_CUDA(cuEventRecordWithFlags, event.get(), stream,
             stream == main_stream() ? CU_EVENT_RECORD_DEFAULT : CU_EVENT_RECORD_EXTERNAL);
}

using Nodes = std::set<CUgraphNode>;

Nodes last_nodes(CUstream captured) {
  CUstreamCaptureStatus status{};
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  PLAIT_CUDA(cuStreamGetCaptureInfo, captured, &status, nullptr, nullptr, &nodes, &edges, &count);
  return {nodes, nodes + count};
}

void continue_from(const Nodes& nodes, CUstream captured) {
  std::vector list(nodes.begin(), nodes.end());
  PLAIT_CUDA(cuStreamUpdateCaptureDependencies, captured, list.data(), nullptr, list.size(),
             CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

class StreamExecutor : public Executor {
 public:
  StreamExecutor(Context& context, const Plan& plan)
      : context_(context),
        plan_(plan),
        calls_host_(involves(plan, Participant::host)),
        has_collectives_(involves(plan, Participant::other_ranks)),
        wants_graph_(!calls_host_ && !plan.is_transient && gains_from_graph(plan)),
        captured_(plan),
        written_(plan.buffers.size()),
        shadows_(plan.buffers.size()) {
    for (std::size_t i = 0; i < plan.steps.size(); ++i) {
      for (const int buffer : plan.steps[i].writes) written_[buffer] = true;
      if (launch_of(plan.steps[i]).checks_indices()) checked_steps_ = i + 1;
    }
    if (checked_steps_ > 0) {
      bad_indices_ = std::static_pointer_cast<gpu::BadIndex[]>(
          context.borrow_mapped(checked_steps_ * sizeof(gpu::BadIndex)));
      indices_checked_ = context.make_event();
    }
  }

  void run(std::span<const Region> buffers) override {
    // A variable that moves at every call would be captured at every call.
    const bool recurs = record_addresses(buffers);
    if (!recurs) graph_.reset();
    bool replays = recurs && wants_graph_;
    if (has_collectives_) {
      const Captures::Verdict verdict = captures_.agree(replays, graph_ != nullptr);
      if (verdict != Captures::Verdict::replay) graph_.reset();
      replays = verdict != Captures::Verdict::launch;
    }
    send(replays, [&] {
      if (recurs) tune();
      if (has_settled(recurs)) settle();
      load_kernels();
      if (!replays) return enqueue(main_stream());
      if (!graph_) graph_ = context_.capture([&](CUstream stream) { enqueue_branches(stream); });
      enqueue_outside(0, captured_.first);
      PLAIT_CUDA(cuGraphLaunch, graph_.get(), main_stream());
      enqueue_outside(captured_.last, plan_.steps.size());
    });
  }

  void profile(std::span<const Region> buffers, std::span<double> seconds) override {
    std::vector<Owned<CUevent>> marks(plan_.steps.size() + 1);
    std::ranges::generate(marks, [&] { return context_.make_event(); });
    record_addresses(buffers);
    graph_.reset();
    // In a graph, the host's time to launch a step does not count as the step's.
    send(false, [&] {
      tune();
      settle();
      load_kernels();
      if (calls_host_) return enqueue(main_stream(), marks);
      const auto graph = context_.capture([&](CUstream stream) { enqueue(stream, marks); });
      PLAIT_CUDA(cuGraphLaunch, graph.get(), main_stream());
    });
    const Context::Scope scope(context_);
    for (std::size_t i = 0; i < seconds.size(); ++i)
      seconds[i] = seconds_between(marks[i], marks[i + 1]);
  }

 private:
  /// Records the buffers' addresses. Returns whether all but the inputs and outputs are where they
  /// were in the last run.
  bool record_addresses(std::span<const Region> buffers) {
    bool same = has_run_;
    has_run_ = true;
    given_.resize(buffers.size());
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      std::byte* const address = plan_.buffers[i].bytes > 0 ? buffers[i].address() : nullptr;
      same &= moves(plan_.buffers[i]) || given_[i] == address;
      given_[i] = address;
    }
    return same;
  }

  /// Runs `steps` between the copies. With `fixed`, the graph's inputs and outputs get shadow
  /// buffers.
  void send(bool fixed, const std::function<void()>& steps) {
    const Context::Scope scope(context_);
    places_ = given_;
    for (std::size_t i = 0; i < places_.size(); ++i) {
      const Buffer& buffer = plan_.buffers[i];
      const bool aligned = device_pointer(given_[i]) % gpu::vector_bytes == 0;
      if (buffer.bytes == 0 || (aligned && !(fixed && moves(buffer) && captured_.touches[i])))
        continue;
      if (!shadows_[i]) shadows_[i] = context_.allocate(buffer.bytes);
      places_[i] = shadows_[i]->address;
      if (buffer.kind != Buffer::Kind::output) copy(i, given_, places_);
    }
    {
      const auto lock = context_.lock();
      steps();
    }
    for (std::size_t i = 0; i < places_.size(); ++i) {
      if (written_[i] && places_[i] != given_[i]) copy(i, places_, given_);
    }
    if (!graph_) {
      std::ranges::fill(shadows_, nullptr);
      workspace_.reset();
    }
    report_bad_indices();
  }

  void copy(std::size_t buffer, const BufferAddresses& from, const BufferAddresses& to) const {
    PLAIT_CUDA(cuMemcpyDtoDAsync, device_pointer(to[buffer]), device_pointer(from[buffer]),
               plan_.buffers[buffer].bytes, main_stream());
  }

  void tune() {
    if (std::exchange(tuned_, true)) return;
    has_kernels_ = false;
    ++context_.tuning_round;
    for (const PlanStep& step : plan_.steps) launch_of(step).tune(places_);
  }

  /// Counts a run. Ranks capture their graphs together, so with collectives there is no waiting.
  bool has_settled(bool recurs) {
    const bool follows_itself = !wants_graph_ || std::exchange(context_.last_run, this) == this;
    if (settled_ || !recurs) return false;
    credit_ += follows_itself ? credit_for_a_repeat : 1;
    return has_collectives_ || credit_ >= price_of_settling;
  }

  void settle() {
    if (std::exchange(settled_, true)) return;
    for (const PlanStep& step : plan_.steps) {
      if (!launch_of(step).settle()) continue;
      has_kernels_ = false;
      graph_.reset();
    }
  }

  void load_kernels() {
    if (std::exchange(has_kernels_, true)) return;
    std::vector<std::string> sources;
    for (const PlanStep& step : plan_.steps) {
      if (std::string source = launch_of(step).missing_source(); !source.empty())
        sources.push_back(std::move(source));
    }
    context_.load_kernels(std::move(sources));
  }

  void enqueue_step(std::size_t i, CUstream stream, std::size_t workspace_offset = 0) {
    gpu::BadIndex* const report = i < checked_steps_ ? &bad_indices_[i] : nullptr;
    launch_of(plan_.steps[i])
        .enqueue({places_, workspace_->address + workspace_offset, report, stream});
  }

  void enqueue_outside(std::size_t first, std::size_t last) {
    for (std::size_t i = first; i < last; ++i) {
      const StreamLaunch& launch = launch_of(plan_.steps[i]);
      launch.enqueue(
          {places_, context_.workspace(launch.workspace_bytes())->address, nullptr, main_stream()});
    }
  }

  /// Enqueues the steps in order. `marks`, if given, are recorded around them.
  void enqueue(CUstream stream, std::span<const Owned<CUevent>> marks = {}) {
    std::size_t bytes = 0;
    for (const PlanStep& step : plan_.steps)
      bytes = std::max(bytes, launch_of(step).workspace_bytes());
    workspace_ = context_.workspace(bytes);

    if (!marks.empty()) record(marks[0], stream);
    for (std::size_t i = 0; i < plan_.steps.size(); ++i) {
      enqueue_step(i, stream);
      if (i + 1 == checked_steps_) record(indices_checked_, stream);
      if (!marks.empty()) record(marks[i + 1], stream);
    }
  }

  /// Enqueues the steps on a stream that is being captured. Each waits only for its dependencies.
  void enqueue_branches(CUstream stream) {
    const std::size_t count = plan_.steps.size();
    std::vector<bool> needs_workspace(count);
    for (std::size_t i = 0; i < count; ++i)
      needs_workspace[i] = launch_of(plan_.steps[i]).workspace_bytes() > 0;
    const std::vector<Branch> branches = find_branches(plan_, places_, needs_workspace);
    std::array<std::size_t, workspaces + 1> starts{};
    for (std::size_t i = 0; i < count; ++i) {
      std::size_t& size = starts.at(branches[i].workspace + 1);
      size = std::max<std::size_t>(
          size, round_up(launch_of(plan_.steps[i]).workspace_bytes(), library_alignment));
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    workspace_ = context_.workspace(starts.back());

    std::vector<Nodes> ends(count);
    Nodes checks;
    Nodes last_collective;
    for (std::size_t i = captured_.first; i < captured_.last; ++i) {
      // All ranks must run their collectives in the same order.
      const bool is_collective =
          launch_of(plan_.steps[i]).participant() == Participant::other_ranks;
      Nodes before = is_collective ? last_collective : Nodes();
      for (const std::size_t other : branches[i].after)
        before.insert(ends[other].begin(), ends[other].end());
      continue_from(before, stream);
      enqueue_step(i, stream, starts.at(branches[i].workspace));
      ends[i] = last_nodes(stream);
      if (is_collective) last_collective = ends[i];
      if (launch_of(plan_.steps[i]).checks_indices()) checks.insert(ends[i].begin(), ends[i].end());
    }
    if (checks.empty()) return;
    continue_from(checks, stream);
    record(indices_checked_, stream);
  }

  /// Waits for the last step that checks indices, so that a bad index fails the call that passed
  /// it. The later steps, which in a language model are nearly all of them, run on asynchronously.
  void report_bad_indices() {
    if (checked_steps_ == 0) return;
    PLAIT_CUDA(cuEventSynchronize, indices_checked_.get());
    const std::span reports(bad_indices_.get(), checked_steps_);
    const auto first = std::ranges::find_if(reports, &gpu::BadIndex::size);
    if (first == reports.end()) return;
    const gpu::BadIndex report = *first;
    std::ranges::fill(reports, gpu::BadIndex{});
    report.raise(plan_.steps[first - reports.begin()].origin.get());
  }

  Context& context_;
  const Plan& plan_;
  bool calls_host_;
  bool has_collectives_;
  bool wants_graph_;
  Captured captured_;
  bool has_run_ = false;
  bool tuned_ = false;
  bool settled_ = false;
  int credit_ = 0;
  bool has_kernels_ = false;

  // For each buffer.
  std::vector<bool> written_;
  std::vector<std::shared_ptr<Storage>> shadows_;
  /// The caller's address, and the address that the steps use.
  BufferAddresses given_;
  BufferAddresses places_;

  /// The number of steps up to the last one that checks indices.
  std::size_t checked_steps_ = 0;
  std::shared_ptr<gpu::BadIndex[]> bad_indices_;
  Owned<CUevent> indices_checked_;

  std::shared_ptr<Storage> workspace_;
  Owned<CUgraphExec> graph_;
  Captures captures_;
};

}  // namespace

std::unique_ptr<Executor> make_executor(Context& context, const Plan& plan) {
  return std::make_unique<StreamExecutor>(context, plan);
}

}  // namespace plait::cuda
