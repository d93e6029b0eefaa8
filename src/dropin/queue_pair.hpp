#pragma once

#include <functional>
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

/// A queue pair of any type, with the states of verbs. `ibv_qp` is the start of `ibv_qp_ex`.
///
/// All but posting needs lock_control().
struct QueuePair : Behind<QueuePair, ibv_qp_ex>, EventSource {
  /// In `ah_attr.src_path_bits`, which a port with one LID has no use for: the link comes from the connection
  /// manager, and not from the Port.
  static constexpr std::uint8_t managed_mark = 0x7f;

  using Behind::of;
  static QueuePair& of(ibv_qp& native) noexcept { return of(reinterpret_cast<ibv_qp_ex&>(native)); }
  /// Null if this process has none with that number.
  static QueuePair* find(std::uint32_t number);

  [[nodiscard]] ibv_qp_state current_state() const noexcept;
  void modify(const ibv_qp_attr& given, int mask);
  /// Has `decide` called once it is known whether the connection manager is to attach the link: at RTR, or
  /// when it will not get there.
  void offer_link(std::function<void(bool is_wanted)> decide);
  /// Takes what a handshake has settled into account.
  void set_link_terms(const software::SendTerms& terms);

  /// Makes the device's queue pair.
  void open();
  void reset() noexcept;
  void apply_terms() const noexcept;
  void on_failure(const Error& error) noexcept;
  void raise(ibv_event_type type) noexcept {
    parent->owner->events.push(*this, {.element = {.qp = &qp_base}, .event_type = type});
  }

  Use<Domain> parent;
  Use<CompletionQueue> send_queue;
  Use<CompletionQueue> receive_queue;
  Use<SharedQueue> shared_queue;
  ibv_qp_cap sizes{};
  bool signals_all = false;
  bool is_extended = false;

  // One of these is set. Posts read them and `phase` with no lock.
  std::shared_ptr<software::QueuePair> connected;
  std::shared_ptr<software::DatagramQueuePair> datagram;
  std::atomic<ibv_qp_state> phase = IBV_QPS_RESET;  // The latest that the program asked for.

  ibv_qp_attr attributes{};
  std::optional<software::SendTerms> link_terms;
  std::function<void(bool is_wanted)> link_offer;
  std::map<software::Gid, base::Descriptor> groups;
  RequestBatch batch;
};

int post_sends(ibv_qp* native, ibv_send_wr* first, ibv_send_wr** refused) noexcept;
/// Fills in the `ibv_wr_*` calls.
void add_batch_calls(ibv_qp_ex& calls) noexcept;
const char* name_of(ibv_qp_state state) noexcept;

}  // namespace verbena::dropin
