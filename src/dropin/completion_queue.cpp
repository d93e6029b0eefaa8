#include <fcntl.h>

#include "dropin/device_events.hpp"
#include "dropin/objects.hpp"
#include "dropin/signals.hpp"
#include "provider/software/queue_pair/observed_queue.hpp"

namespace verbena::dropin {
namespace {

std::uint32_t checked_capacity(const Context& context, std::int64_t capacity) {
  describe_call("cqe={}", capacity);
  if (capacity < 1) {
    refuse(EINVAL, "cqe is {}, and must be at least 1", capacity);
  }
  check_limit("cqe", static_cast<std::uint64_t>(capacity), context.adapter->limits().max_cqe);
  return static_cast<std::uint32_t>(capacity);
}

int poll_unseen(ibv_cq* native, int room, ibv_wc* completions) noexcept {
  const base::HiddenFromSanitizer hidden;
  static_assert(sizeof(WorkCompletion) == sizeof(ibv_wc));
  const CompletionQueue& queue = CompletionQueue::of(*native);
  if (room <= 0 || queue.stamp.is_inherited()) [[unlikely]] {
    return room == 0 ? 0 : -EINVAL;
  }
  const std::span array(reinterpret_cast<WorkCompletion*>(completions), static_cast<std::size_t>(room));
  const PollResult polled = queue.queue->poll(array);
  if (polled.count() != 0) {
    queue.queue->causal_order()->note_polled(array.first(polled.count()));
  }
  return polled ? static_cast<int>(polled.count()) : -EOVERFLOW;
}

int poll_queue(ibv_cq* native, int room, ibv_wc* completions) noexcept {
  const int count = poll_unseen(native, room, completions);
  if (count > 0) {
    base::take_for_sanitizer(native);
    base::take_for_sanitizer(native->context);
  }
  return count;
}

int poll_next(ibv_cq_ex* native) noexcept {
  CompletionQueue& queue = CompletionQueue::of(*native);
  const int count = poll_queue(queue.native(), 1, &queue.current);
  queue.wr_id = queue.current.wr_id;
  queue.status = queue.current.status;
  return count == 0 ? ENOENT : std::max(-count, 0);
}

template <auto field>
auto read_field(ibv_cq_ex* native) noexcept {
  return CompletionQueue::of(*native).current.*field;
}

void add_extended_polling(ibv_cq_ex& calls) noexcept {
  calls.start_poll = [](ibv_cq_ex* native, ibv_poll_cq_attr* attributes) {
    if (attributes != nullptr && attributes->comp_mask != 0) {
      return EINVAL;
    }
    std::unique_lock lock(CompletionQueue::of(*native).polling);
    const int failure = poll_next(native);
    if (failure == 0) {
      lock.release();
    }
    return failure;
  };
  calls.next_poll = poll_next;
  calls.end_poll = [](ibv_cq_ex* native) { CompletionQueue::of(*native).polling.unlock(); };
  calls.read_opcode = read_field<&ibv_wc::opcode>;
  calls.read_vendor_err = read_field<&ibv_wc::vendor_err>;
  calls.read_byte_len = read_field<&ibv_wc::byte_len>;
  calls.read_imm_data = read_field<&ibv_wc::imm_data>;
  calls.read_qp_num = read_field<&ibv_wc::qp_num>;
  calls.read_src_qp = read_field<&ibv_wc::src_qp>;
  calls.read_wc_flags = read_field<&ibv_wc::wc_flags>;
  calls.read_slid = [](ibv_cq_ex* native) -> std::uint32_t { return read_field<&ibv_wc::slid>(native); };
  calls.read_sl = read_field<&ibv_wc::sl>;
  calls.read_dlid_path_bits = read_field<&ibv_wc::dlid_path_bits>;
}

/// Acts as a read() of the descriptor would under O_NONBLOCK, signals and thread cancellation. The last
/// unwinds through it, so it is not `noexcept`. Returns null with `errno` set.
ibv_cq* wait_for_event(const Channel& channel) {
  const base::HiddenFromSanitizer hidden;
  if (channel.stamp.is_inherited()) {
    errno = EBADF;
    return nullptr;
  }
  ::pthread_testcancel();
  const bool blocks = (::fcntl(channel.fd, F_GETFL) & O_NONBLOCK) == 0;
  channel.events->show_sockets(!blocks);
  const auto queue = channel.events->get_event(blocks ? Deadline::max() : Deadline(), poll_as_read_would);
  if (!queue) {
    errno = channel.events->is_closed() ? EIO : (blocks ? EINTR : EAGAIN);
    return nullptr;
  }
  return reinterpret_cast<ibv_cq*>(queue->setup().context);
}

CompletionQueue* create_queue(ibv_context* context, std::int64_t capacity, void* user,
                              ibv_comp_channel* channel, std::int64_t vector) {
  auto queue = std::make_unique<CompletionQueue>();
  queue->owner = own<Context>(context).self;
  if (vector < 0 || vector >= context->num_comp_vectors) {
    refuse(EINVAL, "comp_vector is {}, and there are {}", vector, context->num_comp_vectors);
  }
  if (channel != nullptr && channel->context->device != context->device) {
    refuse(EINVAL, "the completion channel is of another device");
  }
  queue->share = Share(*queue->owner->adapter, Counted::cq);
  queue->reports_to = Use(channel != nullptr ? &own<Channel>(channel) : nullptr);
  queue->queue = software::make_completion_queue(
      queue->owner->device->shared_from_this(),
      provider::CompletionQueueSetup{.capacity = checked_capacity(*queue->owner, capacity),
                                     .channel = channel != nullptr ? queue->reports_to->events : nullptr,
                                     .context = reinterpret_cast<std::uintptr_t>(queue->native())});
  queue->queue->keep_causal_order();
  queue->context = context;
  queue->channel = channel;
  queue->cq_context = user;
  queue->cqe = static_cast<int>(capacity);
  add_extended_polling(*queue);
  return queue.release();
}

}  // namespace

void add_completion_calls(verbs_context& context) noexcept {
  context.context.ops.poll_cq = poll_queue;
  context.context.ops.req_notify_cq = [](ibv_cq* native, int solicited_only) {
    base::publish_for_sanitizer(native);
    const base::HiddenFromSanitizer hidden;
    const CompletionQueue& queue = CompletionQueue::of(*native);
    if (queue.stamp.is_inherited()) {
      return EIO;
    }
    if (queue.channel != nullptr) {
      static_cast<void>(queue.queue->request_notify(solicited_only != 0 ? Notify::solicited : Notify::all));
    }
    return 0;
  };
  context.create_cq_ex = [](ibv_context* native, ibv_cq_init_attr_ex* given) {
    return value_call("ibv_create_cq_ex", [&]() -> ibv_cq_ex* {
      const ibv_cq_init_attr_ex& attributes = required(given);
      const std::uint32_t flags =
          (attributes.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? attributes.flags : 0;
      if ((attributes.wc_flags & ~std::uint64_t{IBV_WC_STANDARD_FLAGS}) != 0 ||
          (attributes.comp_mask & ~unsigned{IBV_CQ_INIT_ATTR_MASK_FLAGS}) != 0 ||
          (flags & ~unsigned{IBV_CREATE_CQ_ATTR_SINGLE_THREADED}) != 0) {
        decline(EOPNOTSUPP,
                "only the standard fields of a completion are offered, and no overrun or parent domain");
      }
      return create_queue(native, attributes.cqe, attributes.cq_context, attributes.channel,
                          attributes.comp_vector);
    });
  };
}

extern "C" {

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return value_call("ibv_create_comp_channel", [&]() -> ibv_comp_channel* {
    auto channel = std::make_unique<Channel>();
    channel->context = &own<Context>(context).context;
    channel->events =
        base::make_owned<software::CompletionChannel>(Context::of(*context).device->shared_from_this());
    channel->fd = channel->events->epoll().get();
    watch_device(*channel, *Context::of(*context).adapter);
    return channel.release();
  });
}

int ibv_destroy_comp_channel(ibv_comp_channel* native) {
  return destroy_call<Channel>("ibv_destroy_comp_channel", native, [](Channel& channel) {
    channel.check_unused("completion queues");
    unwatch_device(channel);
  });
}

ibv_cq* ibv_create_cq(ibv_context* context, int capacity, void* user, ibv_comp_channel* channel, int vector) {
  return value_call("ibv_create_cq",
                    [&] { return create_queue(context, capacity, user, channel, vector)->native(); });
}

int ibv_resize_cq(ibv_cq* native, int capacity) {
  return status_call("ibv_resize_cq", [&] {
    if (const auto& queue = own<CompletionQueue>(native);
        !queue.queue->resize(checked_capacity(*queue.owner, capacity))) {
      refuse(EINVAL, "the queue holds more than {} completions, or has overflowed", capacity);
    }
    observe(software::happening::Resized{*CompletionQueue::of(*native).queue,
                                         static_cast<std::uint32_t>(capacity)});
    native->cqe = capacity;
  });
}

int ibv_destroy_cq(ibv_cq* native) {
  return destroy_call<CompletionQueue>("ibv_destroy_cq", native, [](CompletionQueue& queue) {
    queue.check_unused("work queues");
    queue.owner->events.withdraw(queue);
    queue.count_taken(queue.queue->leave_channel());
    queue.wait_for_acknowledgements("ibv_destroy_cq");
  });
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** queue, void** user) {
  ibv_cq* const taken = wait_for_event(Channel::of(*channel));
  if (taken == nullptr) {
    return -1;
  }
  base::take_for_sanitizer(taken);
  CompletionQueue::of(*taken).event_taker.store(std::this_thread::get_id(), std::memory_order_relaxed);
  *queue = taken;
  *user = taken->cq_context;
  return 0;
}

void ibv_ack_cq_events(ibv_cq* native, unsigned count) { CompletionQueue::of(*native).acknowledge(count); }

}  // extern "C"

}  // namespace verbena::dropin
