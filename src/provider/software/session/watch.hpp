#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "provider/software/device_core.hpp"

namespace verbena::software {

/// Has the device thread call an object that the device's lock guards: for its timers, and with
/// DeviceTimer::ready for one socket. It is made and destroyed under that lock, also from inside a call, and
/// no call comes after that. A call may come for a timer that has just been changed.
class Watch {
 public:
  using Call = std::function<void(base::Reactor::Timer why)>;

  Watch(DeviceCore& device, Call call)
      : reactor_(device.reactor()), client_(base::make_owned<Client>(device)) {
    client_->call = std::move(call);
    reactor_.add(*client_);
  }
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() {
    forget_socket();
    client_->is_over = true;
    reactor_.remove(*client_);
  }

  [[nodiscard]] base::Reactor::Key key() const noexcept { return client_->key(); }
  void set_timer(DeviceTimer timer, Deadline deadline) const noexcept {
    reactor_.set_timer(key(), timer, deadline);
  }

  /// The socket stays open until forget_socket().
  void watch_socket(const base::Descriptor& socket, std::uint32_t events) {
    forget_socket();
    reactor_.watch(*client_, socket.get(), events);
    socket_ = socket.get();
  }
  void change_events(std::uint32_t events) const noexcept { reactor_.change(*client_, socket_, events); }
  void forget_socket() noexcept {
    if (socket_ >= 0) {
      reactor_.unwatch(std::exchange(socket_, -1));
    }
  }

 private:
  struct Client final : base::Reactor::Client {
    explicit Client(DeviceCore& its_device) : device(its_device) {}

    void on_ready() override { on_timer(DeviceTimer::ready); }
    void on_timer(base::Reactor::Timer timer) override {
      const auto lock = device.lock();
      if (!is_over) {
        call(timer);
      }
    }

    DeviceCore& device;
    Call call;
    bool is_over = false;
  };

  base::Reactor& reactor_;
  std::shared_ptr<Client> client_;
  int socket_ = -1;
};

}  // namespace verbena::software
