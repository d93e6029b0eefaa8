// The device takes work requests in the layout of libibverbs, so a usual chain goes to it as it is.

#include "dropin/queue_pair.hpp"

namespace verbena::dropin {
namespace {

constexpr unsigned known_send_flags =
    IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;

/// The highest of the opcodes, from 0 on, that the device takes as they are.
unsigned last_plain_opcode(const QueuePair& queue_pair) noexcept {
  return queue_pair.qp_base.qp_type == IBV_QPT_RC ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_SEND_WITH_IMM;
}

bool is_plain(const QueuePair& queue_pair, const ibv_send_wr& request) noexcept {
  return raw_value(request.opcode) <= last_plain_opcode(queue_pair) &&
         request.send_flags <= known_send_flags &&
         static_cast<std::uint32_t>(request.num_sge) <= queue_pair.sizes.max_send_sge;
}

[[noreturn]] void refuse_post(Errc code, const ibv_qp_cap& sizes) {
  switch (code) {
    case Errc::queue_full:
      decline(
          ENOMEM,
          "the queue is full; a slot is free once a completion of its request, or of a later one, is polled");
    case Errc::too_many_elements:
      refuse(EINVAL, "num_sge is more than the queue was made for");
    case Errc::inline_too_large:
      refuse(EINVAL, "the inline data is longer than cap.max_inline_data, which is {}",
             sizes.max_inline_data);
    case Errc::message_too_large:
      refuse(EINVAL, "the message is longer than 2 GiB");
    case Errc::invalid_argument:
      refuse(EINVAL, "an atomic needs one element of 8 bytes, and neither it nor a read can be inline");
    case Errc::not_connected:
      refuse(EINVAL, "the queue pair has just been reset, and sends need RTS");
    case Errc::unsupported:
      refuse(EOPNOTSUPP, "the peer is plain iWARP, which has no atomics, immediate data or invalidation");
    default:
      refuse(EIO, "that object is the parent process's; after fork(), open the device anew");
  }
}

/// Changes a window now, and has an empty write take the request's place, to be reported in order.
void change_window(QueuePair& queue_pair, const ibv_send_wr& given, detail::SendWr& stand_in) {
  const bool binds = given.opcode == IBV_WR_BIND_MW;
  if (queue_pair.core->free_send_slots() == 0) {
    refuse_post(Errc::queue_full, queue_pair.sizes);
  }
  if (queue_pair.current_state() == IBV_QPS_RTS && binds) {
    auto& window = own<Window>(given.bind_mw.mw);
    if (window.pd != queue_pair.qp_base.pd) {
      refuse(EINVAL, "the window is of another protection domain");
    }
    bind_window(window, given.bind_mw.rkey, given.bind_mw.bind_info);
  } else if (queue_pair.current_state() == IBV_QPS_RTS) {
    if (!queue_pair.parent->domain->keys().invalidate(given.invalidate_rkey)) {
      refuse(EINVAL, "key {:#x} is not that of a bound window of type 2", given.invalidate_rkey);
    }
    base::wait_for_queue_pair_locks();
  }
  stand_in.opcode = detail::SendOpcode::write;
  stand_in.element_count = 0;
  stand_in.flags |= static_cast<std::uint32_t>(binds ? software::private_flags::reports_bind
                                                     : software::private_flags::reports_invalidation);
}

void address_datagram(const AddressHandle& handle, const ibv_send_wr& given,
                      detail::SendWr& request) noexcept {
  request.remote_address =
      static_cast<std::uint64_t>(software::datagram_address(handle.path, given.wr.ud.remote_qpn));
  request.rdma.key = given.wr.ud.remote_qkey;
}

void post_one(QueuePair& queue_pair, const ibv_send_wr& given) {
  const unsigned opcode = raw_value(given.opcode);
  if (const ibv_qp_state state = queue_pair.current_state(); state < IBV_QPS_RTS) {
    refuse(EINVAL, "the queue pair is in {}, and sends need RTS", name_of(state));
  }
  if ((given.send_flags & ~known_send_flags) != 0 || given.num_sge < 0) {
    refuse(EINVAL, "send_flags {:#x} has unknown bits, or num_sge is negative", given.send_flags);
  }
  const bool is_send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
  const bool is_of_windows = opcode >= IBV_WR_LOCAL_INV && opcode <= IBV_WR_SEND_WITH_INV;
  if (queue_pair.datagram != nullptr ? !is_send : opcode > last_plain_opcode(queue_pair) && !is_of_windows) {
    refuse(EINVAL, "this type of queue pair does not offer opcode {}", opcode);
  }
  if (static_cast<std::uint32_t>(given.num_sge) > queue_pair.sizes.max_send_sge) {
    refuse_post(Errc::too_many_elements, queue_pair.sizes);
  }
  detail::SendWr request{};
  std::memcpy(&request, &given, offsetof(detail::SendWr, unused));
  request.next = nullptr;
  if (opcode == IBV_WR_SEND_WITH_INV) {
    request.opcode = detail::SendOpcode::send_with_immediate;
    request.flags |= static_cast<std::uint32_t>(software::private_flags::invalidates);
  } else if (is_of_windows) {
    change_window(queue_pair, given, request);
  }
  if (queue_pair.datagram != nullptr) {
    address_datagram(own<AddressHandle>(given.wr.ud.ah), given, request);
  }
  const Errc code = (queue_pair.datagram != nullptr ? queue_pair.datagram->post(&request, 1)
                                                    : queue_pair.core->post_sends(&request, 1))
                        .code();
  if (code != Errc::none) {
    refuse_post(code, queue_pair.sizes);
  }
}

[[gnu::noinline]] int post_one_by_one(ibv_qp* native, ibv_send_wr* request, ibv_send_wr** refused) noexcept {
  const base::CancellationGuard no_cancel;
  try {
    for (; request != nullptr; request = request->next) {
      post_one(own<QueuePair>(native), *request);
    }
    return 0;
  } catch (...) {
    if (refused != nullptr) {
      *refused = request;
    }
    return report_exception("ibv_post_send");
  }
}

template <typename Request>
Request* skip_requests(Request* request, std::size_t count) noexcept {
  for (; count != 0; --count) {
    request = request->next;
  }
  return request;
}

int post_receives(ibv_qp* native, ibv_recv_wr* first, ibv_recv_wr** refused) noexcept {
  base::publish_for_sanitizer(native->recv_cq);
  const base::HiddenFromSanitizer hidden;
  const QueuePair& queue_pair = QueuePair::of(*native);
  if (queue_pair.stamp.is_inherited()) [[unlikely]] {
    return finish_receives("ibv_post_recv", Errc::closed, first, refused);
  }
  if (native->srq != nullptr) [[unlikely]] {
    return finish_receives("ibv_post_recv", Errc::invalid_state, first, refused);
  }
  const auto* chain = reinterpret_cast<const detail::ReceiveWr*>(first);
  const PostResult result = queue_pair.core->post_receives(chain);
  return result ? 0 : finish_receives("ibv_post_recv", result, first, refused);
}

int bind_type_1(ibv_qp* native, ibv_mw* window, ibv_mw_bind* binding) noexcept {
  ibv_send_wr request{};
  request.wr_id = binding->wr_id;
  request.opcode = IBV_WR_BIND_MW;
  request.send_flags = binding->send_flags;
  request.bind_mw = {.mw = window, .rkey = ibv_inc_rkey(window->rkey), .bind_info = binding->bind_info};
  const int failure = post_sends(native, &request, nullptr);
  window->rkey = failure == 0 ? request.bind_mw.rkey : window->rkey;
  return failure;
}

}  // namespace

int finish_receives(const char* call, PostResult result, ibv_recv_wr* first, ibv_recv_wr** refused) noexcept {
  if (refused != nullptr) {
    *refused = skip_requests(first, result.accepted());
  }
  return status_call(call, [&] {
    if (result.code() == Errc::invalid_state) {
      refuse(EINVAL, "the queue pair is in RESET, or takes its receives from a shared receive queue");
    }
    refuse_post(result.code(), {});
  });
}

int post_sends(ibv_qp* native, ibv_send_wr* first, ibv_send_wr** refused) noexcept {
  base::publish_for_sanitizer(native->send_cq);
  const base::HiddenFromSanitizer hidden;
  const QueuePair& queue_pair = QueuePair::of(*native);
  if (queue_pair.datagram != nullptr || first == nullptr) [[unlikely]] {
    return post_one_by_one(native, first, refused);
  }
  std::uint32_t count = 0;
  for (const ibv_send_wr* request = first; request != nullptr; request = request->next, ++count) {
    if (!is_plain(queue_pair, *request)) [[unlikely]] {
      return post_one_by_one(native, first, refused);
    }
  }
  const PostResult result =
      queue_pair.core->post_sends(reinterpret_cast<const detail::SendWr*>(first), count);
  // A request that was refused is posted again by itself, to find out why.
  return result ? 0 : post_one_by_one(native, skip_requests(first, result.accepted()), refused);
}

void add_posting_calls(verbs_context& context) noexcept {
  context.context.ops.post_send = post_sends;
  context.context.ops.post_recv = post_receives;
  context.context.ops.bind_mw = bind_type_1;
}

}  // namespace verbena::dropin
