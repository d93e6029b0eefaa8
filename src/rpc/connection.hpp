#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string_view>

#include "verbena/messages/message_channel.hpp"

namespace verbena::rpc {

/// What the two ends of an RPC connection share: the reads and writes that go beside the calls.
class Connection : public ActiveMessageChannel {
 public:
  using Done = std::function<void(Result)>;

  using ActiveMessageChannel::abandon_requests;
  using ActiveMessageChannel::ActiveMessageChannel;

  /// Starts `request`, or queues it. `done` runs once the device has let go of the memory: in a hook, or in
  /// this call if the request is refused. Each has a call or a waiting thread, which bounds the queue.
  void transfer(const SendRequest& request, Done done);

 protected:
  /// Closes the connection because of what the peer sent.
  void reject_peer(std::string_view expected);

  void on_writable() override;
  void on_disconnected() override;

 private:
  struct Transfer {
    SendRequest request;
    Done done;
  };

  void on_request_done(std::uint64_t id, std::uint64_t old_value) final;
  void post_transfers();

  std::mutex transfers_mutex_;
  std::deque<Transfer> unposted_;
  std::deque<Done> posted_;
  std::optional<Errc> end_;
};

}  // namespace verbena::rpc
