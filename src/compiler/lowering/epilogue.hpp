#pragma once

#include "compiler/lowering/fuse.hpp"
#include "compiler/lowering/lowering.hpp"

namespace plait {

/// The longest start of a claimed group that has the form of an Epilogue, and at most `most_nodes`.
Epilogue match_epilogue(const Group& group, std::size_t most_nodes, int channel_axis,
                        Epilogue::Abilities able);

}  // namespace plait
