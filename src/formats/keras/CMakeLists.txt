plait_add_small(plait *.cpp layers/*.cpp)
