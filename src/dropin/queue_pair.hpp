#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <vector>

#include "dropin/objects.hpp"
#include "provider/software/queue_pair/queue_pair.hpp"

namespace verbena::dropin {

/// What the calls between ibv_wr_start() and ibv_wr_complete() have said.
struct RequestBatch {
  std::mutex mutex;
  std::vector<ibv_send_wr> requests;
  std::vector<ibv_sge> elements;  // Of all of them, in order.
  std::vector<std::byte> inline_bytes;
  int failure = 0;
};

/// A queue pair of any type. `ibv_qp` is the start of `ibv_qp_ex`.
struct QueuePair : Behind<QueuePair, ibv_qp_ex>, EventSource {
  struct Attachment {
    Attachment(const QueuePair& queue_pair, const software::Gid& group, std::uint16_t its_lid)
        : membership(queue_pair.adapter(), group, queue_pair.qp_base.qp_num), lid(its_lid) {}

    GroupMembership membership;
    std::uint16_t lid;
  };

  using Behind::of;
  static QueuePair& of(ibv_qp& native) noexcept { return of(reinterpret_cast<ibv_qp_ex&>(native)); }

  [[nodiscard]] const Adapter& adapter() const noexcept { return *parent->owner->adapter; }
  [[nodiscard]] software::Device& device() const noexcept { return *parent->owner->device; }
  [[nodiscard]] ibv_qp_state current_state() const noexcept;
  /// It takes the device's lock.
  void modify(const ibv_qp_attr& given, int mask);
  /// It needs that lock.
  void reset() noexcept;

  void on_failure(const software::Failure& failure) noexcept;
  void raise(ibv_event_type type) noexcept {
    parent->owner->raise(*this, {.element = {.qp = &qp_base}, .event_type = type});
  }

  Use<Domain> parent;
  Use<CompletionQueue> send_queue;
  Use<CompletionQueue> receive_queue;
  Use<SharedQueue> shared_queue;
  ibv_qp_cap sizes{};
  unsigned opcodes = 0;                          // A bit for each that the device takes as it is.
  std::atomic<std::uint64_t> bytes_fetched = 0;  // By its reads and atomics, which the core counts as sent.
  bool signals_all = false;
  bool is_extended = false;
  std::atomic<bool> reports_next_post = false;  // To its domain's RecentSenders.
  std::shared_ptr<software::QueuePair> core;
  software::DatagramQueuePair* datagram = nullptr;  // The same, if it is of that type.

  // The device's lock guards these three.
  ibv_qp_attr attributes{};
  Share responder_resources;
  std::map<software::Gid, Attachment> groups;
  RequestBatch batch;
};

int post_sends(ibv_qp* native, ibv_send_wr* first, ibv_send_wr** refused) noexcept;
/// Refuses a request of the `ibv_wr_*` calls if post_sends() would, even in RTS and with room for it.
void check_send(const QueuePair& queue_pair, const ibv_send_wr& given);
/// Fills in the `ibv_wr_*` calls.
void add_batch_calls(ibv_qp_ex& calls) noexcept;
const char* name_of(ibv_qp_state state) noexcept;

}  // namespace verbena::dropin
