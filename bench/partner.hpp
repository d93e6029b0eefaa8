#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>

namespace verbena::floors {

/// Returns `result`, or throws `std::system_error` for `errno` if it is negative.
int checked(int result, const char* call);

void pin_to(std::size_t cpu);

/// Zeroed pages that a later Partner shares. They last as long as the process.
std::byte* map_shared(std::size_t size);

/// The other side of a floor: a process that runs `loop` on `cpu` until this object goes. If the loop ends,
/// so does the program, which would otherwise spin for ever.
class Partner {
 public:
  Partner(std::size_t cpu, const std::function<void()>& loop);
  Partner(const Partner&) = delete;
  Partner& operator=(const Partner&) = delete;
  ~Partner();

  [[nodiscard]] pid_t id() const noexcept { return process_; }

 private:
  pid_t process_;
};

}  // namespace verbena::floors
