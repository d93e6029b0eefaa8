#pragma once

#include <atomic>
#include <memory>

#include "provider/software/datagram/inlets.hpp"
#include "provider/software/datagram/router.hpp"
#include "provider/software/queue_pair/queue_pair.hpp"

namespace verbena::software {

/// An unreliable datagram queue pair. Its one link leads to all its peers, so it is driven as any other is. A
/// request has a DatagramAddress as its remote address, and a Q_Key as its remote key. Thread-safe.
class DatagramQueuePair final : public QueuePair {
 public:
  DatagramQueuePair(std::uint32_t number, provider::QueuePairSetup setup, Service service,
                    DatagramRouter& router)
      : QueuePair(number, std::move(setup), std::move(service)), router_(router) {}

  void set_key(std::uint32_t key) noexcept;
  /// Makes it ready, unless it is. A datagram longer than `mtu` is not sent.
  void start(std::uint32_t mtu);

  /// post_sends(). The first datagram for an address takes the device's lock, to find the way.
  PostResult post(const detail::SendWr* chain, std::uint32_t count) noexcept {
    const PostResult result = post_sends(chain, count);
    if (needs_receivers_.load(std::memory_order_relaxed)) [[unlikely]] {
      find_receivers();
    }
    return result;
  }

  void resume() noexcept override {
    QueuePair::resume();
    if (needs_receivers_.load(std::memory_order_relaxed)) {
      find_receivers();
    }
  }

  void take_ring(const Envelope& envelope, std::shared_ptr<shm::Line> line);
  void take_datagram(const message::Datagram& datagram) noexcept;

 private:
  class DatagramLink;

  void find_receivers() noexcept;

  DatagramRouter& router_;
  std::shared_ptr<Inlets> inlets_ = std::make_shared<Inlets>();
  std::atomic<bool> needs_receivers_ = false;
};

}  // namespace verbena::software
