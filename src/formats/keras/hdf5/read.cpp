// Lists the datasets and the texts of an HDF5 file in memory.
#include <hdf5.h>
#include <hdf5_hl.h>

#include <cstring>

#include "formats/common/allowance.hpp"
#include "formats/common/elements.hpp"
#include "formats/keras/hdf5/plugin.hpp"

namespace plait::hdf5 {
namespace {

/// Returns the result of an HDF5 call, or throws if it reports a failure.
template <class Result>
Result checked(Result result) {
  if (result >= 0) return result;
  std::string cause = "no cause is given";
  const auto innermost = [](unsigned depth, const H5E_error2_t* error, void* text) {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, innermost, &cause);
  fail("it is damaged, says the HDF5 library: {}", cause);
}

class Handle {
 public:
  explicit Handle(hid_t id) : id_(checked(id)) {}
  ~Handle() { H5Idec_ref(id_); }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

std::optional<DType> dtype_of(hid_t type) {
  const std::size_t bits = 8 * H5Tget_size(type);
  const H5T_class_t kind = H5Tget_class(type);
  // HDF5 has no bfloat16, so Keras stores it as two bytes of no type.
  if (kind == H5T_OPAQUE && bits == 16) return DType::bfloat16;
  if ((kind != H5T_FLOAT && kind != H5T_INTEGER) || H5Tget_order(type) != H5T_ORDER_LE) return {};
  const char* sign = kind == H5T_INTEGER && H5Tget_sign(type) == H5T_SGN_NONE ? "u" : "";
  return parse_dtype(fmt::format("{}{}{}", sign, kind == H5T_FLOAT ? "float" : "int", bits));
}

Shape shape_of(hid_t space) {
  std::vector<hsize_t> sizes(checked(H5Sget_simple_extent_ndims(space)));
  checked(H5Sget_simple_extent_dims(space, sizes.data(), nullptr));
  return {sizes.begin(), sizes.end()};
}

class Reader {
 public:
  explicit Reader(Bytes bytes)
      : file_(H5LTopen_file_image(const_cast<std::byte*>(bytes.data()), bytes.size(),
                                  H5LT_FILE_IMAGE_DONT_COPY | H5LT_FILE_IMAGE_DONT_RELEASE)),
        room_(Allowance::for_file(bytes.size(), least_text_bytes, "unpacked, it")) {}

  Contents run() && {
    using Links = std::map<std::string, H5L_type_t>;
    Links links;
    const auto note = [](hid_t, const char* path, const H5L_info_t* link, void* found) {
      static_cast<Links*>(found)->emplace(path, link->type);
      return 0;
    };
    checked(H5Lvisit(file_, H5_INDEX_NAME, H5_ITER_NATIVE, note, &links));

    add_texts(file_, "");
    for (const auto& [path, type] : links) {
      if (type == H5L_TYPE_SOFT) continue;
      if (type != H5L_TYPE_HARD) fail("\"{}\" is a link to another file", path);
      const Handle object(H5Oopen(file_, path.c_str(), H5P_DEFAULT));
      if (H5Iget_type(object) == H5I_GROUP) add_texts(object, path);
      if (H5Iget_type(object) == H5I_DATASET) contents_.datasets[path] = dataset(object, path);
    }
    return std::move(contents_);
  }

 private:
  Dataset dataset(hid_t id, const std::string& path) {
    const Handle storage(H5Dget_create_plist(id));
    if (H5Pget_external_count(storage) != 0 || H5Pget_layout(storage) == H5D_VIRTUAL)
      fail("\"{}\" is stored in another file", path);
    const Handle type(H5Dget_type(id));
    Dataset found{dtype_of(type), shape_of(Handle(H5Dget_space(id))), {}, {}};
    if (!found.dtype) return found;
    const std::size_t size = packed_size(found.shape, *found.dtype);
    room_.spend(size);
    if (const haddr_t offset = H5Dget_offset(id); offset != HADDR_UNDEF) {
      found.offset = offset;
    } else {
      found.elements.resize(size);
      checked(H5Dread(id, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, found.elements.data()));
    }
    return found;
  }

  void add_texts(hid_t group, const std::string& path) {
    std::vector<std::string> names;
    const auto note = [](hid_t, const char* name, const H5A_info_t*, void* found) {
      static_cast<std::vector<std::string>*>(found)->emplace_back(name);
      return 0;
    };
    checked(H5Aiterate2(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, note, &names));
    for (const std::string& name : names) {
      const Handle attribute(H5Aopen(group, name.c_str(), H5P_DEFAULT));
      const Handle type(H5Aget_type(attribute));
      if (H5Tget_class(type) == H5T_STRING)
        contents_.texts[fmt::format("{}@{}", path, name)] = texts(attribute, type);
    }
  }

  std::vector<std::string> texts(hid_t attribute, hid_t type) {
    const std::int64_t count =
        checked(H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute))));
    const bool by_pointer = checked(H5Tis_variable_str(type)) > 0;
    const std::size_t size = by_pointer ? sizeof(char*) : H5Tget_size(type);
    const std::size_t total = packed_size({count, static_cast<std::int64_t>(size)}, DType::uint8);
    room_.spend(total);
    std::string items(total, '\0');
    checked(H5Aread(attribute, type, items.data()));
    std::vector<std::string> found;
    for (std::size_t at = 0; at < items.size(); at += size) {
      char* text = nullptr;
      if (by_pointer) std::memcpy(static_cast<void*>(&text), &items[at], sizeof text);
      found.push_back(text != nullptr ? text : std::string(&items[at], strnlen(&items[at], size)));
      H5free_memory(text);
      room_.spend(found.back().size());
    }
    return found;
  }

  Handle file_;
  Allowance room_;
  Contents contents_;
};

}  // namespace
}  // namespace plait::hdf5

void plait_read_hdf5(plait::Bytes bytes, plait::hdf5::Contents& contents) {
  // A valid file takes a hundredth of this time, even if it is compressed.
  const unsigned seconds = 3 + (bytes.size() >> 20U);
  const auto read = [bytes] {
    // Disable plug-ins: a file may name a filter, which the library would then load from disk.
    H5PLset_loading_state(0);
    return plait::hdf5::Reader(bytes).run();
  };
  contents = plait::hdf5::isolated(read, seconds);
}
