#pragma once

#include "compiler/fuse.hpp"
#include "compiler/lowering.hpp"

namespace plait {

/// The longest start of a claimed group that has the form of an Epilogue.
Epilogue match_epilogue(const Group& group, int channel_axis, Epilogue::Abilities able);

}  // namespace plait
