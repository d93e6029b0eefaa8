#pragma once

#include <memory>
#include <span>

#include "provider/queues.hpp"

// Turns the public requests into the chains that providers take, for one post or for many.

namespace verbena::verbs {

PostResult post_once(provider::QueuePair* queue, std::span<const SendRequest> requests) noexcept;
PostResult post_once(provider::WorkQueue* queue, std::span<const ReceiveRequest> requests) noexcept;

PostSendMethod prepare_sends(const std::shared_ptr<provider::QueuePair>& queue,
                             std::span<const SendRequest> requests);
PostReceiveMethod prepare_receives(const std::shared_ptr<provider::WorkQueue>& queue,
                                   std::uint32_t granted_elements, std::span<const ReceiveRequest> requests);

}  // namespace verbena::verbs
