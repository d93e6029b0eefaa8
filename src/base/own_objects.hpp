#pragma once

namespace verbena::base {

/// While one lasts, the verbs objects that its thread makes are the library's to keep until the process ends.
/// So `verbena run --check` calls them no leak, nor what is later made in such a domain.
class OwnObjects {
 public:
  OwnObjects() noexcept { ++depth; }
  OwnObjects(const OwnObjects&) = delete;
  OwnObjects& operator=(const OwnObjects&) = delete;
  ~OwnObjects() { --depth; }

  static bool are_being_made() noexcept { return depth != 0; }

 private:
  static inline constinit thread_local unsigned depth = 0;
};

}  // namespace verbena::base
