#pragma once

namespace verbena::base {

/// Holds a static object that is never destroyed, since threads may use it while the process exits. Unlike
/// one made with `new`, it cannot fail for want of memory.
template <typename Object>
union Immortal {
  Immortal() : object() {}
  Immortal(const Immortal&) = delete;
  Immortal& operator=(const Immortal&) = delete;
  ~Immortal() {}  // NOLINT(modernize-use-equals-default): that would delete it.

  Object object;
};

}  // namespace verbena::base
