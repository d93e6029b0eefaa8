#pragma once

#include <memory>
#include <utility>

#include "verbena/base/error.hpp"

namespace verbena::provider {
class CompletionChannel;
class CompletionQueue;
class Device;
class MemoryRegion;
class ProtectionDomain;
class QueuePair;
class SharedReceiveQueue;
}  // namespace verbena::provider

namespace verbena::detail {

/// The library's own way into handles.
struct Internals;

/// What all handles share. A copy refers to the same object, which lives until the last copy and the last
/// of its children are gone. A default-constructed or moved-from handle is empty, and using it fails with
/// Errc::invalid_argument. `const` covers the handle, not the object, as with a pointer.
template <typename Object>
class Handle {
 public:
  /// Whether the handle refers to an object.
  explicit operator bool() const noexcept { return object_ != nullptr; }
  /// Whether both refer to the same object.
  bool operator==(const Handle&) const noexcept = default;

 protected:
  Handle() noexcept = default;
  explicit Handle(std::shared_ptr<Object> object) noexcept : object_(std::move(object)) {}

  [[nodiscard]] Object& object() const {
    if (!object_) [[unlikely]] {
      throw_error(Errc::invalid_argument, "use an empty handle");
    }
    return *object_;
  }
  [[nodiscard]] Object* object_or_null() const noexcept { return object_.get(); }

 private:
  friend struct Internals;

  std::shared_ptr<Object> object_;
};

}  // namespace verbena::detail
