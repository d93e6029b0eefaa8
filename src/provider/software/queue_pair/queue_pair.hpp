#pragma once

#include <atomic>
#include <memory>

#include "provider/software/connect/connection.hpp"

namespace verbena::software {

/// The application's view of a connection's engine.
class QueuePair final : public provider::QueuePair {
 public:
  QueuePair(provider::QueuePairSetup setup, std::shared_ptr<Connection> connection)
      : provider::QueuePair(std::move(setup), next_number()), connection_(std::move(connection)) {}

  detail::PostEntry<detail::SendWr> send_entry(std::uint32_t /*longest*/) noexcept override {
    return {[](void* driver, detail::SendWr* chain, std::uint32_t count) noexcept {
              return static_cast<Driver*>(driver)->post_sends(chain, count);
            },
            static_cast<Driver*>(connection_.get())};
  }
  detail::PostEntry<detail::ReceiveWr> receive_entry(std::uint32_t /*longest*/) noexcept override {
    return {[](void* driver, detail::ReceiveWr* chain, std::uint32_t /*count*/) noexcept {
              return static_cast<Driver*>(driver)->post_receives(chain);
            },
            static_cast<Driver*>(connection_.get())};
  }
  bool try_write(std::span<const std::byte> bytes, std::uint64_t address,
                 std::uint32_t key) noexcept override {
    return connection_->try_write(bytes, address, key);
  }

  [[nodiscard]] QueuePairState state() const noexcept override { return connection_->queue_pair_state(); }
  [[nodiscard]] std::uint32_t free_send_slots() const noexcept override {
    return connection_->inspect([](const Engine& engine) { return engine.free_send_slots(); });
  }
  [[nodiscard]] Capabilities capabilities() const noexcept override { return connection_->capabilities(); }
  [[nodiscard]] QueuePairCounters counters() const noexcept override { return connection_->counters(); }
  [[nodiscard]] std::optional<Error> error() const override {
    return connection_->inspect([](const Engine& engine) { return engine.error(); });
  }

 private:
  static std::uint32_t next_number() noexcept {
    static constinit std::atomic<std::uint32_t> latest = 0;
    return ++latest;
  }

  std::shared_ptr<Connection> connection_;
};

}  // namespace verbena::software
