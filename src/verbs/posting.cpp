// Turns the public requests into the chains that providers take, for one post or for many.

#include <algorithm>
#include <array>
#include <iterator>

#include "provider/device.hpp"
#include "provider/internals.hpp"
#include "provider/queues.hpp"
#include "verbs/buffer_state.hpp"
#include "verbs/prepared_chain.hpp"

namespace verbena {

using detail::Internals;
using detail::ReceiveWr;
using detail::SendOpcode;
using detail::SendWr;
using detail::Sge;

namespace {

/// Why a request has no native form. The text is a literal, so that a one-shot post allocates nothing.
struct Flaw {
  Errc code = Errc::none;
  std::string_view cause{};
};

Flaw find_flaw(const SliceList& local, std::uint64_t& length) noexcept {
  if (local.slices().size() > max_elements) {
    return {Errc::too_many_elements, "it has more scatter/gather elements than any device takes"};
  }
  for (const Slice& slice : local.slices()) {
    if (slice.size() > provider::max_message_size) {
      return {Errc::message_too_large, "it is longer than 2 GiB"};
    }
    length += slice.size();
  }
  return {};
}

Flaw find_flaw(const ReceiveRequest& request) noexcept {
  std::uint64_t length = 0;
  return find_flaw(request.local, length);
}

Flaw find_flaw(const SendRequest& request) noexcept {
  std::uint64_t length = 0;
  if (const Flaw flaw = find_flaw(request.local, length); flaw.code != Errc::none) {
    return flaw;
  }
  if (request.opcode > Opcode::fetch_add) {
    return {Errc::invalid_argument, "its opcode is not one for a send queue"};
  }
  if (request.immediate && request.opcode > Opcode::write) {
    return {Errc::invalid_argument, "only a send or a write carries immediate data"};
  }
  if (request.opcode != Opcode::send && length > request.remote.length) {
    return {Errc::invalid_argument, "its local memory is longer than its remote buffer"};
  }
  return {};
}

detail::PreparedRequest kept_about(const ReceiveRequest& request) noexcept {
  return {.element_count = static_cast<std::uint8_t>(request.local.slices().size())};
}

detail::PreparedRequest kept_about(const SendRequest& request) noexcept {
  return {.remote = request.remote,
          .remote_end = request.remote.address + request.remote.length,
          .element_count = static_cast<std::uint8_t>(request.local.slices().size())};
}

/// Fills in all but the elements and the link to the next request.
void describe(const ReceiveRequest& request, ReceiveWr& native) noexcept { native.id = request.id; }

void describe(const SendRequest& request, SendWr& native) noexcept {
  constexpr std::array opcodes{SendOpcode::send, SendOpcode::write, SendOpcode::read,
                               SendOpcode::compare_swap, SendOpcode::fetch_add};
  native.id = request.id;
  native.opcode = opcodes[static_cast<std::size_t>(request.opcode)];
  if (request.immediate) {
    native.opcode =
        request.opcode == Opcode::send ? SendOpcode::send_with_immediate : SendOpcode::write_with_immediate;
  }
  native.flags = static_cast<std::uint32_t>(request.flags);
  native.immediate = detail::swap_immediate(request.immediate.value_or(0));
  native.remote_address = request.remote.address;
  if (detail::is_atomic(native.opcode)) {
    native.atomic = {
        .compare_or_add = request.compare_or_add, .swap = request.swap, .key = request.remote.key};
  } else {
    native.rdma = {.key = request.remote.key};
  }
}

/// Throws if a Buffer cannot be registered. The key of memory that is gone is still to be struck out.
[[gnu::always_inline]] inline Sge resolve_element(provider::ProtectionDomain& domain, const Slice& slice) {
  const detail::MemoryId source = Internals::source_of(slice);
  return {.address = slice.address(),
          .length = static_cast<std::uint32_t>(slice.size()),
          .key = (source.stamp & detail::MemoryRecord::of_buffer) != 0
                     ? detail::BufferState::local_key(source, domain)
                     : Internals::key_of(slice)};
}

/// Returns the end of the elements that it used. Throws if a Buffer cannot be registered.
template <typename Request, typename Wr>
Sge* translate(const Request& request, provider::ProtectionDomain& domain, Wr& native, Sge* elements) {
  describe(request, native);
  native.next = nullptr;
  native.elements = request.local.slices().empty() ? &detail::no_element : elements;
  native.element_count = static_cast<std::int32_t>(request.local.slices().size());
  for (const Slice& slice : request.local.slices()) {
    Sge& element = *elements++ = resolve_element(domain, slice);
    if (const detail::MemoryId source = Internals::source_of(slice); verbs::is_gone(source)) [[unlikely]] {
      element.key = verbs::no_key;
      if (verbs::is_freed(source, element)) {
        verbs::clear_inline(native);
      }
    }
  }
  return elements;
}

/// Translates on the stack, as many requests at a time as fit there.
template <typename Wr, typename Request>
PostResult post_in_batches(detail::PostEntry<Wr> entry, provider::ProtectionDomain& domain,
                           std::span<const Request> requests) noexcept {
  constexpr std::size_t batch_size = 32;
  std::array<Wr, batch_size> batch;                // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::array<Sge, 2 * batch_size> batch_elements;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  static_assert(batch_elements.size() >= max_elements);

  std::uint32_t accepted = 0;
  Errc refusal = Errc::none;
  while (accepted < requests.size() && refusal == Errc::none) {
    std::uint32_t count = 0;
    Sge* unused = batch_elements.begin();
    for (const Request& request : requests.subspan(accepted)) {
      refusal = find_flaw(request).code;
      if (refusal != Errc::none || count == batch_size ||
          std::ssize(request.local.slices()) > batch_elements.end() - unused) {
        break;
      }
      try {
        unused = translate(request, domain, batch[count], unused);
      } catch (...) {
        refusal = base::current_errc();
        break;
      }
      if (count > 0) {
        batch[count - 1].next = &batch[count];
      }
      ++count;
    }
    if (count > 0) {
      const PostResult posted = entry.post(entry.queue, batch.data(), count);
      accepted += posted.accepted();
      refusal = posted ? refusal : posted.code();
    }
  }
  return {refusal, accepted};
}

[[noreturn]] void throw_unfit(std::size_t index, Errc code, std::string_view cause,
                              std::string_view remedy = {}) {
  throw Error(code, fmt::format("prepare request {}", index), cause, remedy);
}

[[noreturn]] void throw_too_many_elements(std::size_t index, std::int32_t count, std::uint32_t granted) {
  throw_unfit(index, Errc::too_many_elements,
              fmt::format("it has {} scatter/gather elements, but the queue was granted {}", count, granted),
              "ask for more when creating the queue, or split the request");
}

void check_fit(std::size_t index, const SendWr& request, const QueuePairLimits& limits,
               const Capabilities& capabilities) {
  const std::uint64_t length = provider::total_length(request);
  switch (const Errc code = provider::check_request(request, length, limits, capabilities)) {
    case Errc::none:
      return;
    case Errc::too_many_elements:
      throw_too_many_elements(
          index, request.element_count,
          request.opcode == SendOpcode::read ? limits.read_elements : limits.send_elements);
    case Errc::message_too_large:
      throw_unfit(index, code,
                  fmt::format("it has {} bytes, but the port takes at most {}", length, limits.message_size),
                  "split the request");
    case Errc::inline_too_large:
      throw_unfit(index, code,
                  fmt::format("it has {} inline bytes, but the queue pair was granted {}", length,
                              limits.inline_bytes),
                  "ask for more in QueueSizes, or send from registered memory");
    case Errc::unsupported:
      throw_unfit(index, code,
                  fmt::format("{} unsupported on this connection",
                              detail::is_atomic(request.opcode) ? "atomics are" : "immediate data is"),
                  "check its capabilities first");
    case Errc::invalid_argument:
      throw_unfit(index, code,
                  has(SendFlags{request.flags}, SendFlags::inlined)
                      ? "a read or an atomic cannot be inline"
                      : "an atomic's result is one element of 8 bytes");
    default:
      throw_unfit(index, code, {});
  }
}

template <typename Wr, typename Request>
detail::PreparedChain<Wr> prepare_chain(const std::shared_ptr<provider::WorkQueue>& queue,
                                        detail::PostEntry<Wr> entry, std::span<const Request> requests) {
  if (queue->is_closed()) {
    throw Error(Errc::closed, "prepare a post", "the queue is closed");
  }
  if (requests.empty()) {
    throw Error(Errc::invalid_argument, "prepare a post", "there is no request");
  }
  auto storage = std::make_shared<verbs::TypedChainStorage<Wr>>();
  storage->queue = queue;
  storage->prepared.reserve(requests.size());
  for (const Request& request : requests) {
    if (const Flaw flaw = find_flaw(request); flaw.code != Errc::none) {
      throw_unfit(storage->prepared.size(), flaw.code, flaw.cause);
    }
    storage->prepared.emplace_back(kept_about(request)).first_element =
        static_cast<std::uint32_t>(storage->sources.size());
    std::ranges::transform(request.local.slices(), std::back_inserter(storage->sources),
                           Internals::source_of);
  }
  const std::size_t element_count = storage->sources.size();
  Wr* first = &storage->lone.request;
  Sge* unused = &storage->lone.element;
  if (requests.size() != 1 || element_count != 1) {
    storage->requests.resize(requests.size());
    storage->elements.resize(element_count);
    first = storage->requests.data();
    unused = storage->elements.data();
  }
  Sge* const elements = unused;
  for (std::size_t index = 0; index < requests.size(); ++index) {
    Wr& native = first[index];
    unused = translate(requests[index], *queue->domain(), native, unused);
    describe(requests[index], native);  // With its own flags, even if its memory is gone.
    native.next = index + 1 < requests.size() ? &native + 1 : nullptr;
  }
  return {.entry = entry,
          .requests = first,
          .prepared = storage->prepared.data(),
          .elements = elements,
          .sources = storage->sources.data(),
          .size = static_cast<std::uint32_t>(requests.size()),
          .storage = std::move(storage)};
}

template <typename Method, typename Wr>
Method make_method(detail::PreparedChain<Wr>& chain) {
  static_cast<verbs::TypedChainStorage<Wr>&>(*chain.storage).watch(chain);
  for (detail::PreparedRequest& request : chain.storage->prepared) {
    chain.storage->check_edit(request);
  }
  return Internals::make_method<Method>(chain);
}

PostResult post_receives_once(provider::WorkQueue* queue, std::span<const ReceiveRequest> requests) noexcept {
  if (queue == nullptr || queue->is_inherited()) [[unlikely]] {
    return queue == nullptr ? Errc::invalid_argument : Errc::closed;
  }
  return post_in_batches(queue->receive_entry(), *queue->domain(), requests);
}

PostReceiveMethod prepare_receives(const std::shared_ptr<provider::WorkQueue>& queue,
                                   std::uint32_t granted_elements, std::span<const ReceiveRequest> requests) {
  auto chain = prepare_chain(queue, queue->receive_entry(), requests);
  for (std::size_t index = 0; index < chain.size; ++index) {
    if (chain.prepared[index].element_count > granted_elements) {
      throw_too_many_elements(index, chain.requests[index].element_count, granted_elements);
    }
  }
  return make_method<PostReceiveMethod>(chain);
}

}  // namespace

void detail::set_element(ChainStorage& storage, Sge& element, MemoryId& source, const Slice& slice) {
  if (slice.size() > provider::max_message_size) [[unlikely]] {
    throw_error(Errc::message_too_large, "use a slice of more than 2 GiB in one request");
  }
  const Sge resolved = resolve_element(*storage.queue->domain(), slice);
  if (const MemoryId named = Internals::source_of(slice); named != source) {
    storage.watch_also(named);
    source = named;
  }
  element = resolved;
}

PostResult QueuePair::post_send(Chain<SendRequest> requests) const noexcept {
  provider::QueuePair* const queue = object_or_null();
  if (queue == nullptr || queue->is_inherited()) [[unlikely]] {
    return queue == nullptr ? Errc::invalid_argument : Errc::closed;
  }
  return post_in_batches(queue->send_entry(), *queue->domain(), requests);
}

PostSendMethod QueuePair::prepare_post_send(Chain<SendRequest> requests) const {
  Internals::live(*this);
  const std::shared_ptr<provider::QueuePair>& queue = Internals::unwrap(*this);
  auto chain = prepare_chain(queue, queue->send_entry(), requests);
  // Until the peer is known, only the device's own limits rule a request out.
  const Capabilities capabilities = queue->state() == QueuePairState::connecting
                                        ? queue->domain()->device()->description().capabilities
                                        : queue->capabilities();
  for (std::size_t index = 0; index < chain.size; ++index) {
    check_fit(index, chain.requests[index], queue->limits(), capabilities);
  }
  chain.storage->longest_request = queue->limits().message_size;
  chain.entry = queue->prepared_send_entry({chain.requests, chain.size});
  return make_method<PostSendMethod>(chain);
}

PostResult QueuePair::post_receive(Chain<ReceiveRequest> requests) const noexcept {
  if (const auto* queue = object_or_null(); queue != nullptr && queue->setup().shared_receives) {
    return Errc::invalid_state;
  }
  return post_receives_once(object_or_null(), requests);
}

PostReceiveMethod QueuePair::prepare_post_receive(Chain<ReceiveRequest> requests) const {
  if (Internals::live(*this).setup().shared_receives) {
    throw Error(Errc::invalid_state, "prepare a receive", "the queue pair uses a shared receive queue",
                "post receives there");
  }
  return prepare_receives(Internals::unwrap(*this), limits().receive_elements, requests);
}

PostResult SharedReceiveQueue::post_receive(Chain<ReceiveRequest> requests) const noexcept {
  return post_receives_once(object_or_null(), requests);
}

PostReceiveMethod SharedReceiveQueue::prepare_post_receive(Chain<ReceiveRequest> requests) const {
  return prepare_receives(Internals::unwrap(*this), Internals::live(*this).limits().elements, requests);
}

}  // namespace verbena
