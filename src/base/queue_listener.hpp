#pragma once

namespace verbena::base {

/// Hears that a completion queue has got something. It is called on any thread, under the queue's locks, so
/// it may only make a note and wake its own thread. Now and then there is nothing behind the call.
class QueueListener {
 public:
  virtual void on_completions() noexcept = 0;

 protected:
  QueueListener() = default;
  QueueListener(const QueueListener&) = default;
  QueueListener& operator=(const QueueListener&) = default;
  ~QueueListener() = default;
};

}  // namespace verbena::base
