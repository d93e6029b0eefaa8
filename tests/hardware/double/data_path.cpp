// Posting and polling.

#include <algorithm>
#include <cerrno>
#include <span>
#include <utility>

#include "hardware/double/double.hpp"
#include "hardware/double/interposer.hpp"
#include "hardware/double/queue_pairs.hpp"

namespace verbena::test::adapter {
namespace {

/// It needs lock_double().
std::map<const ibv_context*, ibv_context_ops>& real_data_paths() {
  static auto& paths = *new std::map<const ibv_context*, ibv_context_ops>;
  return paths;
}

ibv_context_ops real_data_path(const ibv_context* context) {
  const auto lock = lock_double();
  return real_data_paths().at(context);
}

bool refuses_posts(const ibv_qp& queue_pair) {
  const auto lock = lock_double();
  return queue_pairs().at(queue_pair.qp_num).posts != QueuePairRecord::Posts::taken;
}

template <typename Wr>
void use_first_element(Wr& request) {
  if (has(Habit::first_element) && request.num_sge == 0 && request.sg_list != nullptr &&
      request.sg_list->length != 0) {
    request.num_sge = 1;
  }
}

/// Gives `post` a copy of each request on its own, which it may change.
template <typename Wr, typename Post>
int post_each(Wr* first, Wr** refused, Post post) {
  int result = 0;
  for (Wr* request = first; request != nullptr; request = request->next) {
    Wr copy = *request;
    copy.next = nullptr;
    Wr* refused_copy = nullptr;
    const int error = post(copy, refused_copy);
    if (error != 0 && refused_copy != nullptr) {
      *refused = request;
      return error;
    }
    result = error != 0 ? error : result;  // Only the doorbell failed.
  }
  return result;
}

/// Counts the reads and atomics under way, and returns whether `request` could pass one in spite of its
/// fence.
bool could_pass_its_fence(const ibv_qp& queue_pair, const ibv_send_wr& request) {
  const auto lock = lock_double();
  int& unanswered = queue_pairs().at(queue_pair.qp_num).unanswered;
  const bool is_send = request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_SEND_WITH_IMM;
  const bool could_pass = !is_send && (request.send_flags & IBV_SEND_FENCE) != 0 && unanswered != 0;
  unanswered += request.opcode >= IBV_WR_RDMA_READ ? 1 : 0;
  return could_pass;
}

int post_send(ibv_qp* queue_pair, ibv_send_wr* first, ibv_send_wr** refused) {
  return post_each(first, refused, [&](ibv_send_wr& request, ibv_send_wr*& bad) {
    const bool is_write = request.opcode == IBV_WR_RDMA_WRITE;
    const bool is_read = request.opcode == IBV_WR_RDMA_READ;
    if (refuses_posts(*queue_pair) ||
        (has(Habit::no_null_elements) && is_write && request.sg_list == nullptr)) {
      bad = &request;
      return -EINVAL;
    }
    // The adapter would pass the read only now and then. A refusal fails the test every time.
    if (has(Habit::unfenced_writes) && could_pass_its_fence(*queue_pair, request)) {
      bad = &request;
      return EINVAL;
    }
    if (has(Habit::one_inline_element) && (request.send_flags & IBV_SEND_INLINE) != 0) {
      request.num_sge = std::min(request.num_sge, 1);
    }
    if (is_write || is_read) {
      use_first_element(request);
    }
    if (has(Habit::hidden_read) && is_read && request.num_sge != 0 && request.sg_list->lkey == 1) {
      request.send_flags &= ~unsigned{IBV_SEND_SIGNALED};
    }
    return real_data_path(queue_pair->context).post_send(queue_pair, &request, &bad);
  });
}

int post_recv(ibv_qp* queue_pair, ibv_recv_wr* first, ibv_recv_wr** refused) {
  return post_each(first, refused, [&](ibv_recv_wr& request, ibv_recv_wr*& bad) {
    if (refuses_posts(*queue_pair)) {
      bad = &request;
      return -EINVAL;
    }
    use_first_element(request);
    if (const auto lock = lock_double(); queue_pairs().at(queue_pair->qp_num).scatters) {
      queue_pairs()
          .at(queue_pair->qp_num)
          .receives.push_back(request.num_sge != 0 ? *request.sg_list : ibv_sge{});
    }
    return real_data_path(queue_pair->context).post_recv(queue_pair, &request, &bad);
  });
}

int post_srq_recv(ibv_srq* queue, ibv_recv_wr* first, ibv_recv_wr** refused) {
  return post_each(first, refused, [&](ibv_recv_wr& request, ibv_recv_wr*& bad) {
    const std::span elements(request.sg_list, static_cast<std::size_t>(request.num_sge));
    // The adapter would overrun the element. A refusal fails the test as surely, and does no harm.
    if (has(Habit::huge_empty_element) && std::ranges::count(elements, 0U, &ibv_sge::length) != 0) {
      bad = &request;
      return EINVAL;
    }
    use_first_element(request);
    return real_data_path(queue->context).post_srq_recv(queue, &request, &bad);
  });
}

/// The device beneath has placed the bytes already, so writing them again changes nothing, if they are
/// mapped.
void scatter(QueuePairRecord& record, const ibv_wc& completion) {
  const ibv_sge element = record.receives.front();
  record.receives.pop_front();
  if (completion.opcode == IBV_WC_RECV && completion.byte_len <= 32) {
    for (volatile char& byte : std::span(reinterpret_cast<volatile char*>(element.addr),
                                         std::min(element.length, completion.byte_len))) {
      byte = char{byte};
    }
  }
}

/// Returns whether the program gets to see it.
bool pass_on(ibv_wc& completion) {
  const auto found = queue_pairs().find(completion.qp_num);
  if (completion.status != IBV_WC_SUCCESS || found == queue_pairs().end()) {
    return true;
  }
  QueuePairRecord& record = found->second;
  if ((completion.opcode & IBV_WC_RECV) == 0) {
    record.unanswered -= completion.opcode >= IBV_WC_RDMA_READ ? 1 : 0;
    completion.wc_flags |= has(Habit::sender_immediate) ? unsigned{IBV_WC_WITH_IMM} : 0;
  } else if (std::exchange(record.stalls_next_receive, false)) {
    completion.status = IBV_WC_WR_FLUSH_ERR;
    record.stalled = completion;
    return false;
  } else if (!record.receives.empty()) {
    scatter(record, completion);
  }
  return true;
}

bool take_stalled_receive(const ibv_cq* queue, ibv_wc& completion) {
  for (auto& [number, record] : queue_pairs()) {
    if (record.stalled && record.reached_last_wqe && record.native->recv_cq == queue) {
      completion = *record.stalled;
      record.stalled.reset();
      return true;
    }
  }
  return false;
}

int poll_cq(ibv_cq* queue, int room, ibv_wc* completions) {
  const int found = real_data_path(queue->context).poll_cq(queue, room, completions);
  const auto lock = lock_double();
  int kept = 0;
  for (ibv_wc& completion : std::span(completions, static_cast<std::size_t>(std::max(found, 0)))) {
    if (pass_on(completion)) {
      completions[kept++] = completion;
    }
  }
  if (found >= 0 && kept < room && has(Habit::late_last_wqe) &&
      take_stalled_receive(queue, completions[kept])) {
    ++kept;
  }
  return found < 0 ? found : kept;
}

}  // namespace

void replace_data_path(ibv_context& context) {
  const auto lock = lock_double();
  real_data_paths()[&context] = context.ops;
  context.ops.post_send = post_send;
  context.ops.post_recv = post_recv;
  context.ops.post_srq_recv = post_srq_recv;
  context.ops.poll_cq = poll_cq;
}

}  // namespace verbena::test::adapter
