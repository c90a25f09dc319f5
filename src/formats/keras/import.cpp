#include "formats/keras/import.hpp"

namespace plait::keras {

bool is_model(Bytes /*bytes*/) { return false; }

ModelDefinition import_model(Bytes /*bytes*/, const std::filesystem::path& /*path*/,
                             const LoadOptions& /*options*/) {
  fail("it is not supported");
}

}  // namespace plait::keras
