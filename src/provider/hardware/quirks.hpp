#pragma once

#include "provider/hardware/library.hpp"

namespace verbena::hardware {

/// Where a driver needs a treatment that would be wrong, or a waste, for the others.
struct Quirks {
  /// Its doorbell is a write(), and so a cancellation point.
  bool rings_by_system_call = false;
  /// Its removal raises no event, and waits for everybody to close the device.
  bool leaves_silently = false;
  /// It takes a retry count of 7 for "never give up".
  bool retries_for_ever = false;
  /// Its library takes the offset 0x90000 (SIW_INVAL_UOBJ_KEY) for a failure, though the kernel may map a
  /// queue there.
  bool mistakes_an_offset = false;
  bool misses_solicited_events = false;
  /// It gives TCP the pages of an unsignaled request of a page or more, not a copy. TCP may still read them
  /// after a later request has completed.
  bool lends_unsignaled_pages = false;
  /// As a server it sends right behind its MPA Reply, and as a client it fails a connect that finds such
  /// bytes.
  bool races_its_reply = false;
  /// On iWARP, ECONNREFUSED is the application's rejection, and ECONNRESET a closed port. For siw and erdma
  /// it is the other way round.
  bool resets_for_a_closed_port = false;
  /// It ignores the fence of any request but a send.
  bool fences_only_sends = false;
  /// Before rdma-core 44, it sends only the first element of inline data.
  bool inlines_one_element = false;

  /// Whether verbena has to see completions that the application has not asked for.
  [[nodiscard]] constexpr bool needs_hidden_signals() const noexcept {
    return lends_unsignaled_pages || fences_only_sends;
  }
};

Quirks quirks_of(ibv_context& context) noexcept;

}  // namespace verbena::hardware
