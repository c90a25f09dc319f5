#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "backends/cpu/threads.hpp"
#include "checks.hpp"
#include "core/support/interrupt.hpp"

namespace plait::checks {
namespace {

class Threads : public OnCpu {
 protected:
  void SetUp() override { set_num_threads(3); }
  void TearDown() override { set_num_threads(before_); }

  static bool runs_each_task_once(std::int64_t count) {
    std::vector<std::atomic<int>> runs(count);
    cpu::parallel_for(count, [&](std::int64_t i) { ++runs[i]; });
    return std::ranges::all_of(runs, [](int times) { return times == 1; });
  }

 private:
  int before_ = get_num_threads();
};

TEST_F(Threads, ServeCallersThatCompete) {
  const auto call_often = [] {
    for (int count = 0; count < 300; ++count) EXPECT_TRUE(runs_each_task_once(count));
  };
  std::vector<std::jthread> callers(8);
  for (std::jthread& caller : callers) caller = std::jthread(call_often);
}

TEST_F(Threads, PassOnAnErrorAndGoOn) {
  const auto fail_once = [](std::int64_t i) {
    if (i == 99) throw Error("task 99");
  };
  EXPECT_THAT([&] { cpu::parallel_for(100, fail_once); }, fails_with("task 99"));
  EXPECT_TRUE(runs_each_task_once(100));
}

TEST_F(Threads, SurviveAFork) {
  ASSERT_TRUE(runs_each_task_once(100));
  const pid_t child = fork();
  if (child == 0) _exit(runs_each_task_once(100) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(Threads, GiveTheSameBitsInEveryRun) {
  const Tensor x = normal({2, 16, 30, 30});
  const Tensor weight = normal({70, 16, 3, 3});
  const auto run = [&] { return sum(gelu(conv2d(x, weight)), {0, 2}).to_vector<float>(); };
  const std::vector<float> first = run();
  for (int i = 0; i < 5; ++i) EXPECT_EQ(run(), first);
}

TEST_F(Threads, MustBeAtLeastOne) {
  EXPECT_THAT([] { set_num_threads(0); }, fails_with("from 1 to"));
}

TEST(Interrupts, AShieldCoversTheSpansWithinIt) {
  const auto long_work = [] {
    const Interruptible span;
    std::this_thread::sleep_for(std::chrono::milliseconds(150));
    Interruptible::poll();
  };
  set_interrupt_check([] { throw Error("interrupted"); });
  {
    const Interruptible shield(false);
    EXPECT_NO_THROW(long_work());
  }
  EXPECT_THAT(long_work, fails_with("interrupted"));
  set_interrupt_check(nullptr);
}

}  // namespace
}  // namespace plait::checks
