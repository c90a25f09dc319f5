// Finding out whether a launcher has started this process, and joining the others.
#include <algorithm>
#include <mutex>
#include <thread>

#include "core/support/environment.hpp"
#include "core/support/host.hpp"
#include "core/support/plugins.hpp"
#include "distributed/mpi/plugin.hpp"
#include "plait/distributed.hpp"

namespace plait::distributed {
namespace {

bool was_launched() {
  const auto is_set = [](const char* name) { return !environment(name).empty(); };
  if (std::ranges::any_of(std::array{"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}, is_set))
    return true;
  // Each task would otherwise train by itself, and all would write the same files.
  if (const auto tasks = environment("SLURM_STEP_NUM_TASKS"); !tasks.empty() && tasks != "1")
    fail("srun has started {} tasks that cannot find each other; give it --mpi=pmix", tasks);
  return false;
}

/// Divides the machine's cores among its ranks. A launcher may bind each rank to a whole socket, or
/// not at all.
void share_cores(const World& world) {
  if (!environment("PLAIT_NUM_THREADS").empty() || get_num_threads() != default_threads()) return;
  const int share = static_cast<int>(std::thread::hardware_concurrency()) / world.local_size;
  set_num_threads(std::clamp(share, 1, get_num_threads()));
}

void join() {
  if (!was_launched()) return;
  World* world = nullptr;
  try {
    world =
        reinterpret_cast<decltype(&plait_join_world)>(plugin_entry("mpi", "plait_join_world"))();
  } catch (const Error& error) {
    fail("a launcher has started this process, but MPI is not available: {}", error.what());
  }
  if (const auto ranks = environment("PMI_SIZE");
      !ranks.empty() && ranks != std::to_string(world->size)) {
    fail("the launcher has started {} ranks, but belongs to another MPI than plait was built with",
         ranks);
  }
  share_cores(*world);
  set_joined_world(*world);
}

int world_property(int World::* member, int alone) {
  init();
  return joined_world() != nullptr ? joined_world()->*member : alone;
}

}  // namespace

void init() {
  static std::mutex joining;
  const std::scoped_lock lock(joining);
  if (joined_world() == nullptr) join();
}

int rank() { return world_property(&World::rank, 0); }
int world_size() { return world_property(&World::size, 1); }
int local_rank() { return world_property(&World::local_rank, 0); }

}  // namespace plait::distributed
