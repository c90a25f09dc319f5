// Interrupting a long call.
#pragma once

namespace plait {

/// Sets a function that long calls run about ten times a second, on the caller's thread. An
/// exception from `check` ends the call, and leaves plait usable. `check` must not call plait. Null
/// removes it.
///
/// These are never interrupted: an assignment, a compiled call that assigns variables (such as a
/// training step), work that involves other ranks, and work that has been sent to a GPU.
void set_interrupt_check(void (*check)());

}  // namespace plait
