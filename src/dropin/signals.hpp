#pragma once

#include <poll.h>

#include <csignal>
#include <optional>
#include <span>

namespace verbena::dropin {

/// poll() with no timeout, for a call that is a read() of a descriptor in rdma-core. So a signal ends it only
/// if the handler was installed without SA_RESTART, and it then returns false. It is a cancellation point.
bool poll_as_read_would(std::span<pollfd> descriptors);

/// The signals of a call that spins before it sleeps. A handler that ran meanwhile would go unnoticed, and
/// the call would sleep on. So they are held back, and let in by the sleep or at the end of the call.
class HeldSignals {
 public:
  HeldSignals() noexcept = default;
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  /// It keeps `errno`.
  ~HeldSignals();

  /// Idempotent.
  void hold() noexcept;
  /// The mask to sleep with: the thread's own if that has been replaced, and otherwise null.
  [[nodiscard]] const sigset_t* own_mask() const noexcept { return own_mask_ ? &*own_mask_ : nullptr; }
  /// The function of that name, which lets them in.
  [[nodiscard]] bool poll_as_read_would(std::span<pollfd> descriptors) const;

 private:
  std::optional<sigset_t> own_mask_;
};

}  // namespace verbena::dropin
