#pragma once

#include <memory>
#include <mutex>

#include "provider/completions.hpp"

namespace verbena::software {

class CompletionChannel final : public provider::CompletionChannel {
 public:
  /// One queue's untaken events. It lives in the queue, so that raising an event allocates nothing.
  class Source {
   public:
    explicit Source(provider::CompletionQueue& queue) noexcept : queue_(&queue) {}

   private:
    friend class CompletionChannel;

    provider::CompletionQueue* queue_;
    Source* next_ = nullptr;
    std::uint32_t events_ = 0;
  };

  using provider::CompletionChannel::CompletionChannel;

  [[nodiscard]] int descriptor() const noexcept override { return ready_.descriptor(); }
  std::shared_ptr<provider::CompletionQueue> take_event() override;

  void raise(Source& source) noexcept;
  /// Drops the events of a queue that is going.
  void forget(Source& source) noexcept;

 private:
  void unlink(Source** link) noexcept;

  std::mutex mutex_;
  base::Signal ready_;  // Raised while the list is not empty.
  Source* first_ = nullptr;
  Source** end_ = &first_;
};

}  // namespace verbena::software
