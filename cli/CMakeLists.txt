find_package(CLI11 REQUIRED)

add_executable(plait_command)
plait_add_sources(plait_command *.cpp)
set_target_properties(plait_command PROPERTIES OUTPUT_NAME plait)
target_compile_definitions(plait_command PRIVATE PLAIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(plait_command PRIVATE plait::plait CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
# The command's own code is never hot, and CLI11 and JSON take several times longer to compile when optimised.
target_compile_options(plait_command PRIVATE -O0)
install(TARGETS plait_command)
