#pragma once

#include <memory>
#include <utility>

#include "verbena/detail/handle.hpp"
#include "verbena/verbs/post_methods.hpp"
#include "verbena/verbs/slice.hpp"
#include "verbena/verbs/work_completion.hpp"

namespace verbena::detail {

/// Between the public types and what they hide. For the verbs layer, the connection manager and providers.
struct Internals {
  template <typename Public, typename Object>
  static Public wrap(std::shared_ptr<Object> object) noexcept {
    Public handle;
    handle.object_ = std::move(object);
    return handle;
  }

  /// Null for an empty handle.
  template <typename Object>
  static const std::shared_ptr<Object>& unwrap(const Handle<Object>& handle) noexcept {
    return handle.object_;
  }

  /// Throws for an empty handle, and for one that a forked child inherited.
  template <typename Object>
  static Object& live(const Handle<Object>& handle) {
    Object& object = handle.object();
    if (object.is_inherited()) [[unlikely]] {
      throw_error(Errc::closed, "use an object inherited through fork");
    }
    return object;
  }

  /// Null where live() would throw.
  template <typename Object>
  static Object* live_or_null(const Handle<Object>& handle) noexcept {
    Object* object = handle.object_or_null();
    return object != nullptr && !object->is_inherited() ? object : nullptr;
  }

  static Slice make_slice(std::span<const std::byte> bytes, std::uint32_t key, MemoryId source) noexcept {
    return {reinterpret_cast<std::uintptr_t>(bytes.data()), bytes.size(), key, source};
  }
  static MemoryId source_of(const Slice& slice) noexcept {
    return {.record = slice.record_, .stamp = slice.stamp_};
  }
  static std::uint32_t key_of(const Slice& slice) noexcept { return slice.key_; }

  static Wc& native(WorkCompletion& completion) noexcept { return completion.native_; }

  template <typename Method, typename Wr>
  static Method make_method(PreparedChain<Wr>& chain) noexcept {
    return Method(chain);
  }
};

}  // namespace verbena::detail
