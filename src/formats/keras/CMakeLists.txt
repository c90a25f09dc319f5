file(GLOB sources CONFIGURE_DEPENDS *.cpp layers/*.cpp)
target_sources(plait PRIVATE ${sources})
target_link_libraries(plait PRIVATE nlohmann_json::nlohmann_json)
