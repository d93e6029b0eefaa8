// A queue pair's life and events.

#include "hardware/double/queue_pairs.hpp"

#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <cerrno>

#include "hardware/double/double.hpp"
#include "hardware/double/interposer.hpp"

namespace verbena::test::adapter {
namespace {

bool fits_in_blocks(const ibv_qp_cap& sizes) {
  constexpr std::uint64_t block = 64;
  constexpr std::uint64_t most_blocks = 32768;
  const std::uint64_t slot = 192 + std::max(16 * sizes.max_send_sge, sizes.max_inline_data + 4);
  return sizes.max_send_wr * ((slot + block - 1) / block) <= most_blocks;
}

ibv_qp* create_qp(ibv_pd* domain, ibv_qp_init_attr* attributes) {
  if (has(Habit::no_errno) && attributes->cap.max_inline_data > 96) {
    return nullptr;
  }
  if (has(Habit::send_queue_blocks) && !fits_in_blocks(attributes->cap)) {
    errno = EINVAL;
    return nullptr;
  }
  ibv_qp* created = real<create_qp>(domain, attributes);
  if (created != nullptr) {
    const auto lock = lock_double();
    queue_pairs()[created->qp_num] = {.native = created, .scatters = has(Habit::scatter_to_completion)};
  }
  return created;
}

ibv_qp* create_mlx5_qp(ibv_context* /*context*/, ibv_qp_init_attr_ex* attributes, mlx5dv_qp_init_attr* own) {
  if (attributes->comp_mask != IBV_QP_INIT_ATTR_PD) {
    errno = EINVAL;
    return nullptr;
  }
  // The extended attributes begin with the plain ones.
  ibv_qp* created = create_qp(attributes->pd, reinterpret_cast<ibv_qp_init_attr*>(attributes));
  if (created != nullptr && (own->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS) != 0 &&
      (own->create_flags & MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE) != 0) {
    const auto lock = lock_double();
    queue_pairs().at(created->qp_num).scatters = false;
  }
  return created;
}

int destroy_qp(ibv_qp* queue_pair) {
  {
    const auto lock = lock_double();
    queue_pairs().erase(queue_pair->qp_num);
  }
  return real<destroy_qp>(queue_pair);
}

int modify_qp(ibv_qp* queue_pair, ibv_qp_attr* attributes, int mask) {
  const int result = real<modify_qp>(queue_pair, attributes, mask);
  if (has(Habit::late_last_wqe) && queue_pair->srq != nullptr && attributes->qp_state == IBV_QPS_ERR) {
    const auto lock = lock_double();
    queue_pairs().at(queue_pair->qp_num).reads_before_last_wqe = 3;
  }
  return result;
}

int query_qp(ibv_qp* queue_pair, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* initial) {
  const int result = real<query_qp>(queue_pair, attributes, mask, initial);
  const auto lock = lock_double();
  if (queue_pairs().at(queue_pair->qp_num).posts == QueuePairRecord::Posts::refused_while_closing) {
    attributes->qp_state = IBV_QPS_SQD;
  }
  return result;
}

bool is_made_here(const ibv_async_event& event) {
  return has(Habit::late_last_wqe) && event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED;
}

void ack_async_event(ibv_async_event* event) {
  if (!is_made_here(*event)) {
    real<ack_async_event>(event);
  }
}

bool take_last_wqe_event(const ibv_context& context, ibv_async_event& event) {
  const auto lock = lock_double();
  for (auto& [number, record] : queue_pairs()) {
    if (record.native->context == &context && record.reads_before_last_wqe &&
        --*record.reads_before_last_wqe == 0) {
      record.reads_before_last_wqe.reset();
      record.reached_last_wqe = true;
      event = {.element = {.qp = record.native}, .event_type = IBV_EVENT_QP_LAST_WQE_REACHED};
      return true;
    }
  }
  return false;
}

int get_async_event(ibv_context* context, ibv_async_event* event) {
  if (take_last_wqe_event(*context, *event)) {
    return 0;
  }
  int result = 0;
  while ((result = real<get_async_event>(context, event)) == 0 && is_made_here(*event)) {
    real<ack_async_event>(event);
  }
  return result;
}

}  // namespace

std::map<std::uint32_t, QueuePairRecord>& queue_pairs() {
  static auto& records = *new std::map<std::uint32_t, QueuePairRecord>;  // Threads outlive main().
  return records;
}

void refuse_posts(const ibv_qp& queue_pair, bool is_closing) {
  const auto lock = lock_double();
  queue_pairs().at(queue_pair.qp_num).posts =
      is_closing ? QueuePairRecord::Posts::refused_while_closing : QueuePairRecord::Posts::refused;
}

void stall_next_receive(const ibv_qp& queue_pair) {
  const auto lock = lock_double();
  queue_pairs().at(queue_pair.qp_num).stalls_next_receive = true;
}

void replace_queue_pair_calls(Symbol& symbol) {
  symbol.replace<create_qp>("ibv_create_qp");
  symbol.replace<create_mlx5_qp>("mlx5dv_create_qp");
  symbol.replace<destroy_qp>("ibv_destroy_qp");
  symbol.replace<modify_qp>("ibv_modify_qp");
  symbol.replace<query_qp>("ibv_query_qp");
  symbol.replace<get_async_event>("ibv_get_async_event");
  symbol.replace<ack_async_event>("ibv_ack_async_event");
}

}  // namespace verbena::test::adapter
