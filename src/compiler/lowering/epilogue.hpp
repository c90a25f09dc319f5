#pragma once

#include "compiler/lowering/fuse.hpp"
#include "compiler/lowering/lowering.hpp"

namespace plait {

/// The longest prefix of a claimed group, up to `most_nodes`, that has the form of an Epilogue.
Epilogue match_epilogue(const Group& group, std::size_t most_nodes, int channel_axis,
                        Epilogue::Abilities able);

}  // namespace plait
