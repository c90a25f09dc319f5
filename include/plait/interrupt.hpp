// Ending a long call early.
#pragma once

namespace plait {

/// Sets the function that a long call runs, on its caller's thread, about ten times a second. What
/// it throws ends that call, and leaves plait usable. It must not itself call plait. Null is none.
///
/// These are never cut short: an assignment, a compiled call that assigns variables, such as a
/// training step, work beside other ranks, and work that has been sent to a GPU.
void set_interrupt_check(void (*check)());

}  // namespace plait
