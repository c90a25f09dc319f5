plait_add_importer(*.cpp layers/*.cpp)
