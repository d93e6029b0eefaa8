// The device takes work requests in the layout of libibverbs, so a usual chain goes to it as it is.

#include "dropin/queue_pair.hpp"

namespace verbena::dropin {
namespace {

constexpr unsigned known_send_flags =
    IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;

bool has_plain_opcode(const QueuePair& queue_pair, unsigned opcode) noexcept {
  return opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD && ((queue_pair.opcodes >> opcode) & 1U) != 0;
}

bool is_plain(const QueuePair& queue_pair, const ibv_send_wr& request) noexcept {
  return has_plain_opcode(queue_pair, raw_value(request.opcode)) && request.send_flags <= known_send_flags &&
         static_cast<std::uint32_t>(request.num_sge) <= queue_pair.sizes.max_send_sge;
}

/// It avoids a locked instruction, so threads that post to one queue pair at once may miss a request.
void count_fetched(QueuePair& queue_pair, const ibv_send_wr* request, std::size_t count) noexcept {
  std::uint64_t bytes = queue_pair.bytes_fetched.load(std::memory_order_relaxed);
  for (; count != 0; --count, request = request->next) {
    if (request->opcode >= IBV_WR_RDMA_READ && request->opcode < IBV_WR_LOCAL_INV) {
      bytes += provider::total_length(*reinterpret_cast<const detail::SendWr*>(request));
    }
  }
  queue_pair.bytes_fetched.store(bytes, std::memory_order_relaxed);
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
    case Errc::message_too_large:
      refuse(EINVAL, "the inline data is longer than cap.max_inline_data, which is {}",
             sizes.max_inline_data);
    case Errc::invalid_argument:
      refuse(EINVAL, "an atomic needs one element of 8 bytes");
    case Errc::not_connected:
      refuse(EINVAL, "the queue pair has just been reset, and sends need RTS");
    case Errc::unsupported:
      refuse(EOPNOTSUPP, "the peer is plain iWARP, which has no atomics, immediate data or invalidation");
    default:
      refuse(EIO, "that object is the parent process's; after fork(), open the device anew");
  }
}

/// Programs post until the queue is full, so unless somebody wants the line, that costs no exception.
bool is_quietly_full(Errc code) noexcept {
  return code == Errc::queue_full && !base::is_logged(LogLevel::info);
}

software::WindowBinding binding_of(const ibv_send_wr& given) {
  constexpr std::uint32_t tag = software::WindowTable::tag_mask;
  const ibv_mw_bind_info& range = given.bind_mw.bind_info;
  const Region* const region = range.mr != nullptr ? &own<Region>(range.mr) : nullptr;
  return {.key = (own<Window>(given.bind_mw.mw).first_key & ~tag) | (given.bind_mw.rkey & tag),
          .region = region != nullptr ? region->region->keys().local : 0,
          .region_takes_windows =
              region != nullptr &&
              (region->access & (IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED)) == IBV_ACCESS_MW_BIND,
          .access = without(Access{range.mw_access_flags} & Access::all, Access::local_write),
          .is_zero_based = (range.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0,
          .address = range.addr,
          .length = range.length};
}

/// What `request` is if it never leaves: a change to a window, or a mistake that drivers let through, and
/// that an adapter reports in its completion.
std::optional<software::LocalRequest> as_local(const QueuePair& queue_pair, const ibv_send_wr& given,
                                               const detail::SendWr& request) {
  using software::MalformedRequest;
  const unsigned opcode = raw_value(given.opcode);
  const bool is_send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
  if (queue_pair.datagram != nullptr ? !is_send
                                     : !has_plain_opcode(queue_pair, opcode) && opcode < IBV_WR_LOCAL_INV) {
    return MalformedRequest{CompletionStatus::local_operation_error,
                            fmt::format("this type of queue pair does not offer opcode {}", opcode)};
  }
  if (opcode == IBV_WR_BIND_MW) {
    return binding_of(given);
  }
  if (opcode == IBV_WR_LOCAL_INV) {
    return software::Invalidation{given.invalidate_rkey};
  }
  const bool is_inline = (given.send_flags & IBV_SEND_INLINE) != 0;
  if (is_inline && provider::traits(request.opcode).has_response()) {
    return MalformedRequest{CompletionStatus::local_operation_error, "a read or an atomic cannot be inline"};
  }
  if (const std::uint64_t length = provider::total_length(request);
      !is_inline && length > queue_pair.core->limits().message_size) {
    return MalformedRequest{CompletionStatus::local_length_error,
                            fmt::format("the message has {} bytes, and max_msg_sz is {}", length,
                                        queue_pair.core->limits().message_size)};
  }
  return std::nullopt;
}

void address_datagram(const AddressHandle& handle, const ibv_send_wr& given,
                      detail::SendWr& request) noexcept {
  request.remote_address =
      static_cast<std::uint64_t>(software::datagram_address(handle.path, given.wr.ud.remote_qpn));
  request.rdma.key = given.wr.ud.remote_qkey;
}

/// What a request comes to: a request of the device's, or one that never leaves.
struct Translation {
  detail::SendWr request{};
  std::optional<software::LocalRequest> local;
  detail::Sge word{};  // The element of an atomic.
};

/// It refuses what can be seen without the queue pair's lock.
void translate(const QueuePair& queue_pair, const ibv_send_wr& given, Translation& result) {
  const unsigned opcode = raw_value(given.opcode);
  if (queue_pair.qp_base.qp_type == IBV_QPT_RC && opcode < IBV_WR_LOCAL_INV &&
      !has_plain_opcode(queue_pair, opcode)) {
    refuse(EINVAL, "opcode {} is not offered: {}", opcode,
           queue_pair.adapter().is_iwarp() ? "iWARP has no immediate data or atomics"
                                           : "the device's atomic_cap is IBV_ATOMIC_NONE");
  }
  if (opcode > IBV_WR_SEND_WITH_INV) {
    refuse(EINVAL, "opcode {} is not offered", opcode);
  }
  if (static_cast<std::uint32_t>(given.num_sge) > queue_pair.sizes.max_send_sge) {
    refuse_post(Errc::too_many_elements, queue_pair.sizes);
  }
  auto& [request, local, word] = result;
  std::memcpy(&request, &given, offsetof(detail::SendWr, unused));
  request.next = nullptr;
  request.flags &= known_send_flags;  // Drivers ignore the others.
  if (opcode == IBV_WR_SEND_WITH_INV) {
    request.opcode = detail::SendOpcode::send_with_immediate;
    request.flags |= static_cast<std::uint32_t>(software::private_flags::invalidates);
  }
  local = as_local(queue_pair, given, request);
  if (!local && queue_pair.datagram != nullptr) {
    address_datagram(own<AddressHandle>(given.wr.ud.ah), given, request);
  } else if (!local && detail::is_atomic(request.opcode) && request.element_count == 1) {
    word = *request.elements;  // Drivers use the first 8 bytes of a longer one.
    word.length = std::min<std::uint32_t>(word.length, sizeof(std::uint64_t));
    request.elements = &word;
  }
}

Errc post_one(QueuePair& queue_pair, const ibv_send_wr& given) {
  if (const ibv_qp_state state = queue_pair.current_state(); state < IBV_QPS_RTS) {
    refuse(EINVAL, "the queue pair is in {}, and sends need RTS", name_of(state));
  }
  Translation translation;
  translate(queue_pair, given, translation);
  if (!translation.local) {
    return (queue_pair.datagram != nullptr ? queue_pair.datagram->post(&translation.request, 1)
                                           : queue_pair.core->post_sends(&translation.request, 1))
        .code();
  }
  const Errc code = queue_pair.core->post_local(given.wr_id, SendFlags{given.send_flags & IBV_SEND_SIGNALED},
                                                std::move(*translation.local));
  if (given.opcode == IBV_WR_BIND_MW && given.bind_mw.mw->type == IBV_MW_TYPE_1) {
    base::wait_for_queue_pair_locks();  // Another queue pair may be in the middle of a copy by the old key.
  }
  return code;
}

int refuse_from(ibv_send_wr* request, ibv_send_wr** refused, int failure) noexcept {
  if (refused != nullptr) {
    *refused = request;
  }
  return errno = failure;
}

[[gnu::noinline]] int post_one_by_one(ibv_qp* native, ibv_send_wr* request, ibv_send_wr** refused) noexcept {
  const base::CancellationGuard no_cancel;
  try {
    for (; request != nullptr; request = request->next) {
      auto& queue_pair = own<QueuePair>(native);
      const Errc code = post_one(queue_pair, *request);
      if (is_quietly_full(code)) {
        return refuse_from(request, refused, ENOMEM);
      }
      if (code != Errc::none) {
        refuse_post(code, queue_pair.sizes);
      }
      count_fetched(queue_pair, request, 1);
    }
    return 0;
  } catch (...) {
    return refuse_from(request, refused, report_exception("ibv_post_send"));
  }
}

/// The device takes a datagram's address in another form, so the request is copied.
[[gnu::noinline]] int post_datagrams(ibv_qp* native, ibv_send_wr* request, ibv_send_wr** refused) noexcept {
  const QueuePair& queue_pair = QueuePair::of(*native);
  for (; request != nullptr && is_plain(queue_pair, *request) && request->opcode == IBV_WR_SEND &&
         request->wr.ud.ah != nullptr;
       request = request->next) {
    detail::SendWr copy;  // NOLINT(cppcoreguidelines-pro-type-member-init): the rest is not read.
    std::memcpy(&copy, request, offsetof(detail::SendWr, unused));
    copy.next = nullptr;
    address_datagram(static_cast<const AddressHandle&>(*request->wr.ud.ah), *request, copy);
    if (!queue_pair.datagram->post(&copy, 1)) [[unlikely]] {
      break;
    }
  }
  return request == nullptr ? 0 : post_one_by_one(native, request, refused);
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
  if ((binding->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0) {
    return status_call("ibv_bind_mw", [] { refuse(EINVAL, "a window of type 1 cannot be zero-based"); });
  }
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
  if (is_quietly_full(result.code())) {
    return errno = ENOMEM;
  }
  return status_call(call, [&] {
    if (result.code() == Errc::invalid_state) {
      refuse(EINVAL, "the queue pair is in RESET, or takes its receives from a shared receive queue");
    }
    refuse_post(result.code(), {});
  });
}

void check_send(const QueuePair& queue_pair, const ibv_send_wr& given) {
  const bool is_usual = given.opcode == IBV_WR_RDMA_WRITE || given.opcode == IBV_WR_SEND ||
                        (given.opcode == IBV_WR_RDMA_READ && given.num_sge <= 1);
  if (is_usual && queue_pair.datagram == nullptr) [[likely]] {
    return;
  }
  Translation translation;
  translate(queue_pair, given, translation);
  const detail::SendWr& request = translation.request;
  const Errc code = translation.local
                        ? Errc::none
                        : provider::check_request(request, provider::total_length(request),
                                                  queue_pair.core->limits(), queue_pair.core->capabilities());
  if (code != Errc::none) {
    refuse_post(code, queue_pair.sizes);
  }
}

int post_sends(ibv_qp* native, ibv_send_wr* first, ibv_send_wr** refused) noexcept {
  base::publish_for_sanitizer(native->send_cq);
  const base::HiddenFromSanitizer hidden;
  QueuePair& queue_pair = QueuePair::of(*native);
  if (queue_pair.reports_next_post.load(std::memory_order_relaxed) && !queue_pair.stamp.is_inherited())
      [[unlikely]] {
    queue_pair.parent->recent_senders.add(queue_pair);
  }
  queue_pair.core->prepare_for_post();
  if (queue_pair.datagram != nullptr || first == nullptr) [[unlikely]] {
    return post_datagrams(native, first, refused);
  }
  std::uint32_t count = 0;
  unsigned all_opcodes = 0;
  for (const ibv_send_wr* request = first; request != nullptr; request = request->next, ++count) {
    if (!is_plain(queue_pair, *request)) [[unlikely]] {
      return post_one_by_one(native, first, refused);
    }
    all_opcodes |= raw_value(request->opcode);
  }
  const PostResult result =
      queue_pair.core->post_sends(reinterpret_cast<const detail::SendWr*>(first), count);
  if (all_opcodes >= IBV_WR_RDMA_READ) {
    count_fetched(queue_pair, first, result ? count : result.accepted());
  }
  if (result) [[likely]] {
    return 0;
  }
  // A request that was refused is posted again by itself, to find out why.
  ibv_send_wr* const rest = skip_requests(first, result.accepted());
  return is_quietly_full(result.code()) ? refuse_from(rest, refused, ENOMEM)
                                        : post_one_by_one(native, rest, refused);
}

void add_posting_calls(verbs_context& context) noexcept {
  context.context.ops.post_send = post_sends;
  context.context.ops.post_recv = post_receives;
  context.context.ops.bind_mw = bind_type_1;
}

}  // namespace verbena::dropin
