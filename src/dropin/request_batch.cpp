// The `ibv_wr_*` calls: they describe a chain, which ibv_wr_complete() posts.

#include "dropin/queue_pair.hpp"

namespace verbena::dropin {
namespace {

/// Runs `change` on the batch. These calls return nothing, so a failure waits for ibv_wr_complete().
template <typename Change>
void change_batch(ibv_qp_ex* native, Change change) noexcept {
  RequestBatch& batch = QueuePair::of(*native).batch;
  try {
    change(batch);
  } catch (...) {
    batch.failure = report_exception("ibv_wr_complete");
  }
}

template <typename Fill>
void add_request(ibv_qp_ex* native, ibv_wr_opcode opcode, Fill fill) noexcept {
  change_batch(native, [&](RequestBatch& batch) {
    ibv_send_wr& request = batch.requests.emplace_back();
    request.wr_id = native->wr_id;
    request.opcode = opcode;
    request.send_flags = native->wr_flags & ~unsigned{IBV_SEND_INLINE};
    fill(request);
  });
}

ibv_send_wr& latest_request(RequestBatch& batch) {
  if (batch.requests.empty()) {
    refuse(EINVAL, "an ibv_wr_set call came before any request");
  }
  return batch.requests.back();
}

ibv_send_wr& latest_without_data(RequestBatch& batch) {
  ibv_send_wr& request = latest_request(batch);
  if (request.num_sge != 0) {
    refuse(EINVAL, "a request was given its data twice");
  }
  return request;
}

void set_elements(ibv_qp_ex* native, std::size_t count, const ibv_sge* elements) noexcept {
  change_batch(native, [&](RequestBatch& batch) {
    if (const std::uint32_t most = QueuePair::of(*native).sizes.max_send_sge; count > most) {
      refuse(EINVAL, "a request has {} elements, and cap.max_send_sge is {}", count, most);
    }
    latest_without_data(batch).num_sge = static_cast<int>(count);
    batch.elements.insert(batch.elements.end(), elements, elements + count);
  });
}

void set_inline_data(ibv_qp_ex* native, std::size_t count, const ibv_data_buf* pieces) noexcept {
  change_batch(native, [&](RequestBatch& batch) {
    ibv_send_wr& request = latest_without_data(batch);
    const std::uint32_t most = QueuePair::of(*native).sizes.max_inline_data;
    ibv_sge element{
        .addr = batch.inline_bytes.size(), .length = 0, .lkey = 0};  // An offset, while the bytes may move.
    for (const ibv_data_buf& piece : std::span(pieces, count)) {
      if (piece.length > most - element.length) {
        refuse(EINVAL, "the inline data is longer than cap.max_inline_data, which is {}", most);
      }
      const auto* bytes = static_cast<const std::byte*>(piece.addr);
      batch.inline_bytes.insert(batch.inline_bytes.end(), bytes, bytes + piece.length);
      element.length += static_cast<std::uint32_t>(piece.length);
    }
    batch.elements.push_back(element);
    request.num_sge = 1;
    request.send_flags |= IBV_SEND_INLINE;
  });
}

void end_batch(ibv_qp_ex* native) noexcept {
  RequestBatch& batch = QueuePair::of(*native).batch;
  batch.requests.clear();
  batch.elements.clear();
  batch.inline_bytes.clear();
  batch.failure = 0;
  batch.mutex.unlock();
}

void link_requests(RequestBatch& batch) noexcept {
  ibv_sge* elements = batch.elements.data();
  for (ibv_send_wr& request : batch.requests) {
    request.next = &request != &batch.requests.back() ? &request + 1 : nullptr;
    request.sg_list = std::exchange(elements, elements + request.num_sge);
    if ((request.send_flags & IBV_SEND_INLINE) != 0) {
      request.sg_list->addr += reinterpret_cast<std::uintptr_t>(batch.inline_bytes.data());
    }
  }
}

int post_batch(ibv_qp_ex* native) noexcept {
  QueuePair& queue_pair = QueuePair::of(*native);
  RequestBatch& batch = queue_pair.batch;
  if (batch.failure == 0) {
    link_requests(batch);
  }
  // None is posted unless all can be.
  if (batch.failure == 0 && batch.requests.size() > 1 && !queue_pair.stamp.is_inherited()) {
    batch.failure = batch.requests.size() > queue_pair.core->free_send_slots() ? ENOMEM : 0;
    change_batch(native, [&](const RequestBatch& checked) {
      for (const ibv_send_wr& request : checked.requests) {
        check_send(queue_pair, request);
      }
    });
  }
  const int failure = batch.failure != 0 || batch.requests.empty()
                          ? batch.failure
                          : post_sends(&native->qp_base, batch.requests.data(), nullptr);
  end_batch(native);
  return failure;
}

template <ibv_wr_opcode opcode>
void add_transfer(ibv_qp_ex* native, std::uint32_t key, std::uint64_t address, __be32 immediate) noexcept {
  add_request(native, opcode, [&](ibv_send_wr& request) {
    request.wr.rdma = {.remote_addr = address, .rkey = key};
    request.imm_data = immediate;
  });
}

template <ibv_wr_opcode opcode>
void add_plain_transfer(ibv_qp_ex* native, std::uint32_t key, std::uint64_t address) noexcept {
  add_transfer<opcode>(native, key, address, 0);
}

/// The word is immediate data, or a key to invalidate.
template <ibv_wr_opcode opcode>
void add_with_word(ibv_qp_ex* native, std::uint32_t word) noexcept {
  add_transfer<opcode>(native, 0, 0, word);
}

template <ibv_wr_opcode opcode>
void add_atomic(ibv_qp_ex* native, std::uint32_t key, std::uint64_t address, std::uint64_t first,
                std::uint64_t second) noexcept {
  add_request(native, opcode, [&](ibv_send_wr& request) {
    request.wr.atomic = {.remote_addr = address, .compare_add = first, .swap = second, .rkey = key};
  });
}

}  // namespace

void add_batch_calls(ibv_qp_ex& calls) noexcept {
  calls.wr_start = [](ibv_qp_ex* native) { QueuePair::of(*native).batch.mutex.lock(); };
  calls.wr_complete = post_batch;
  calls.wr_abort = end_batch;
  calls.wr_send = [](ibv_qp_ex* native) { add_with_word<IBV_WR_SEND>(native, 0); };
  calls.wr_send_imm = add_with_word<IBV_WR_SEND_WITH_IMM>;
  calls.wr_send_inv = add_with_word<IBV_WR_SEND_WITH_INV>;
  calls.wr_local_inv = add_with_word<IBV_WR_LOCAL_INV>;
  calls.wr_rdma_read = add_plain_transfer<IBV_WR_RDMA_READ>;
  calls.wr_rdma_write = add_plain_transfer<IBV_WR_RDMA_WRITE>;
  calls.wr_rdma_write_imm = add_transfer<IBV_WR_RDMA_WRITE_WITH_IMM>;
  calls.wr_atomic_cmp_swp = add_atomic<IBV_WR_ATOMIC_CMP_AND_SWP>;
  calls.wr_atomic_fetch_add = [](ibv_qp_ex* native, std::uint32_t key, std::uint64_t address,
                                 std::uint64_t add) {
    add_atomic<IBV_WR_ATOMIC_FETCH_AND_ADD>(native, key, address, add, 0);
  };
  calls.wr_bind_mw = [](ibv_qp_ex* native, ibv_mw* window, std::uint32_t key, const ibv_mw_bind_info* range) {
    add_request(native, IBV_WR_BIND_MW, [&](ibv_send_wr& request) {
      request.bind_mw = {.mw = window, .rkey = key, .bind_info = *range};
    });
  };
  calls.wr_set_ud_addr = [](ibv_qp_ex* native, ibv_ah* handle, std::uint32_t number, std::uint32_t key) {
    change_batch(native, [&](RequestBatch& batch) {
      latest_request(batch).wr.ud = {.ah = handle, .remote_qpn = number, .remote_qkey = key};
    });
  };
  calls.wr_set_sge_list = set_elements;
  calls.wr_set_sge = [](ibv_qp_ex* native, std::uint32_t key, std::uint64_t address, std::uint32_t length) {
    const ibv_sge element{.addr = address, .length = length, .lkey = key};
    set_elements(native, 1, &element);
  };
  calls.wr_set_inline_data_list = set_inline_data;
  calls.wr_set_inline_data = [](ibv_qp_ex* native, void* bytes, std::size_t length) {
    const ibv_data_buf piece{.addr = bytes, .length = length};
    set_inline_data(native, 1, &piece);
  };
}

}  // namespace verbena::dropin
