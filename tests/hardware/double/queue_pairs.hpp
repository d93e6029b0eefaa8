#pragma once

#include <infiniband/verbs.h>

#include <deque>
#include <map>
#include <optional>

namespace verbena::test::adapter {

/// What the double remembers of a queue pair.
struct QueuePairRecord {
  enum class Posts : std::uint8_t { taken, refused, refused_while_closing };

  ibv_qp* native = nullptr;
  Posts posts = Posts::taken;
  int unanswered = 0;  // Reads and atomics whose completion has not been polled.

  bool scatters = false;
  std::deque<ibv_sge> receives{};  // The first element of each.

  bool stalls_next_receive = false;
  std::optional<ibv_wc> stalled{};
  std::optional<int> reads_before_last_wqe{};  // Of the device's events.
  bool reached_last_wqe = false;
};

/// By number. It needs lock_double().
std::map<std::uint32_t, QueuePairRecord>& queue_pairs();

/// Replaces the entries through which a program posts and polls.
void replace_data_path(ibv_context& context);

}  // namespace verbena::test::adapter
