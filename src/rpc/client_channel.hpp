#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "messages/channel_core.hpp"
#include "messages/gather.hpp"
#include "rpc/waiter.hpp"
#include "rpc/wire.hpp"
#include "verbena/messages/message_channel.hpp"

namespace verbena::rpc {

/// One connection of a client. A MessageChannel is for one thread at a time, but its core lets others send
/// while one waits, and that is what this class offers. Its calls need the client's lock, except where noted.
class ClientChannel final : public MessageChannel {
 public:
  /// Hears of the connection on the group's thread.
  class Owner {
   public:
    virtual ~Owner() = default;
    virtual void on_connected(std::shared_ptr<ClientChannel> channel) = 0;
    virtual void on_connect_failed(const Error& error) = 0;
    virtual void on_disconnected() = 0;
  };

  ClientChannel(Owner& owner, const MessageOptions& options);

  /// Fails with Errc::queue_full where only a wait can help.
  Errc try_send(const Header& header, std::span<const std::byte> body) noexcept {
    Header::Bytes room;
    const std::array<MessagePiece, 2> pieces{header.encode(room), body};
    const base::Held held(core_.lock());
    return core_.try_send(messages::Gather(pieces));
  }
  /// Likewise. On success, `number` is the request's, for is_done().
  Result try_post(const SendRequest& request, std::uint64_t& number) noexcept;
  [[nodiscard]] bool is_done(std::uint64_t number) const noexcept { return number < requests_done_; }
  /// False once it is known that nothing more can be sent, which may be some time before the end.
  [[nodiscard]] bool is_open() noexcept;
  /// Whether the server has a write once that is done. If not, only a read behind it tells.
  [[nodiscard]] bool confirms_delivery() const noexcept { return confirms_delivery_; }
  /// An empty one, if none has come.
  Message take_message() noexcept {
    const base::Held held(core_.lock());
    return core_.receiver().has_message() ? core_.take_message() : Message();
  }

  /// Lets go of `lock` until something happens, or until interrupt(). Returns false if the connection has
  /// ended. It may put the next message in `first`, which must be empty. For one thread at a time.
  bool wait(Lock& lock, Deadline until, Message& first) noexcept;
  void interrupt() const noexcept { core_.queue().interrupt(); }

  /// Says goodbye, or with a `fault` breaks the connection off, and closes. It needs no lock, and waits only
  /// briefly for the server. Returns whether the server has let go of this side's memory.
  bool hang_up(const std::optional<Error>& fault) noexcept;

  // The client sets these, once it has hung up.
  std::optional<Error> end;  ///< Why it ended.
  bool is_memory_free = true;

 private:
  void on_connected() override;
  void on_connect_failed(const Error& error) override { owner_.on_connect_failed(error); }
  void on_disconnected() override { owner_.on_disconnected(); }

  /// Whether a request is done, or something that was refused may now find room. It says so once.
  bool take_progress() noexcept;

  Owner& owner_;
  detail::ChannelCore& core_;
  bool confirms_delivery_ = false;
  std::uint64_t requests_posted_ = 0;
  std::uint64_t requests_done_ = 0;
};

}  // namespace verbena::rpc
