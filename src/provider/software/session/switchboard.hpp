#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "provider/software/session/acceptor.hpp"
#include "provider/software/session/names.hpp"
#include "provider/software/session/session.hpp"

namespace verbena::software {

/// A device's sessions: those that it has dialled, by the names that it dialled, and those that it has
/// accepted. It needs the device's lock.
class Switchboard final : private Session::Owner {
 public:
  using Handler = std::function<void(Session& session, Session::Delivery delivery)>;

  /// A name or a TCP port at which sessions are accepted. When it goes they say Bye, so that their peers dial
  /// again for whoever has that name next.
  class Door {
   public:
    /// A caller that speaks MPA goes to `on_iwarp_caller`, if there is one. A door with no `service` takes
    /// only those.
    struct Setup {
      base::Descriptor socket{};
      bool is_local = true;
      std::string name{};
      std::optional<std::uint32_t> service{};
      Acceptor::Handler on_iwarp_caller{};
    };

    Door(Switchboard& switchboard, Setup setup, const ConnectionOptions& options);
    Door(const Door&) = delete;
    Door& operator=(const Door&) = delete;
    ~Door();

    [[nodiscard]] std::uint64_t number() const noexcept { return number_; }

   private:
    Switchboard& switchboard_;
    const std::uint64_t number_;
    Acceptor acceptor_;
  };

  Switchboard(DeviceCore& device, Handler handler) : device_(device), handler_(std::move(handler)) {}

  [[nodiscard]] DeviceCore& device() const noexcept { return device_; }

  /// Finds or dials the listener of that name on this host, in the network namespace of the calling thread.
  std::pair<Session*, names::Answer> call(const std::string& name);
  /// Has that call find `session`, unless it finds another already.
  void remember_local(const std::string& name, Session& session);
  /// Finds or dials a TCP port. A failure shows in the session.
  Session& call(const SocketAddress& address, std::uint32_t service, const SocketAddress& source = {});
  /// One end of a session whose other end is this device's too. Both have caught up.
  Session& call_self();

 private:
  struct Entry {
    std::shared_ptr<Session> session;
    std::vector<std::string> names{};
    bool is_retired = false;
  };

  void deliver(Session& session, Session::Delivery delivery) override {
    handler_(session, std::move(delivery));
  }
  void on_retired(Session& session) noexcept override;
  void on_closed(Session& session) noexcept override;
  Session& open(Session::Setup setup);
  /// The session that is known under `name`, once it has caught up, or null.
  Session* find(const std::string& name) noexcept;
  void remember(const std::string& name, Session& session);

  DeviceCore& device_;
  const Handler handler_;
  std::unordered_map<const Session*, Entry> sessions_;
  std::unordered_map<std::string, Session*> known_;
  std::weak_ptr<Session> own_far_end_;
  std::uint64_t latest_door_ = 0;
};

}  // namespace verbena::software
