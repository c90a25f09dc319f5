// The patterns in tokenizer.json are written for Oniguruma, whose dialect is close to PCRE2's.
#pragma once

#include <string>
#include <string_view>

namespace plait::tokenizing {

/// A pattern for PCRE2, in UTF and multi-line mode, that matches what `source` does in Oniguruma.
/// Throws for a construct that means something else in PCRE2 and has no translation here.
std::string to_pcre2_syntax(std::string_view source);

}  // namespace plait::tokenizing
