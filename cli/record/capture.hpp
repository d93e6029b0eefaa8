#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <tuple>

#include "record/ledger.hpp"
#include "record/pcapng.hpp"

namespace verbena::cli {

/// The packets that adapters would have sent. A request and its response are written from the account of the
/// requester, or if that is outside the job, from the responder's. So each comes once.
class Capture final : public View {
 public:
  explicit Capture(std::string path) : file_(std::move(path)) {}

  void take(const Entry& entry) override;
  void flush() override { file_.output().flush(); }

 private:
  /// A request, with its place among the packets of its direction.
  struct Exchange {
    activity::Message message{};
    std::uint32_t mtu = 1;
    std::uint32_t psn = 0;
    std::uint32_t msn = 0;
    std::uint32_t position = 0;
    std::uint32_t messages_before = 0;

    [[nodiscard]] std::uint32_t packets() const noexcept {
      return message.length == 0 ? 1 : ((message.length - 1) / mtu) + 1;
    }
  };
  struct Direction {
    std::uint32_t packets = 0;
    Exchange latest{};

    const Exchange& begin(const activity::Message& message, const activity::Sequence& sequence) noexcept;
  };
  struct Traffic {
    Direction out;
    Direction in;
    std::deque<Exchange> unanswered;
  };

  template <typename Other>
  void on(const Entry& /*entry*/, const Other& /*what*/) noexcept {}
  void on(const Entry& entry, const activity::Unmade& unmade);
  void on(const Entry& entry, const activity::Connected& connected);
  void on(const Entry& entry, const activity::Path& path);
  void on(const Entry& entry, const activity::Started& started);
  void on(const Entry& entry, const activity::Finished& finished);
  void on(const Entry& entry, const activity::Arrived& arrived);
  void on(const Entry& entry, const activity::ReceiveMissed& missed);
  void on(const Entry& entry, const activity::Managed& managed);

  template <typename MakeFrame>
  void write_segments(const Entry& entry, const Exchange& exchange, activity::Piece piece,
                      MakeFrame make_frame);
  // `flow` is the way of the request.
  void write_request(const Entry& entry, const roce::Flow& flow, const Exchange& exchange,
                     activity::Piece piece);
  void write_response(const Entry& entry, const roce::Flow& flow, const Exchange& exchange,
                      activity::Piece piece);
  void write(const Entry& entry, const roce::Frame& frame);

  Pcapng file_;
  const std::chrono::system_clock::time_point began_ = std::chrono::system_clock::now();
  const supervision::Activity::Clock::time_point began_steadily_ = supervision::Activity::Clock::now();
  std::map<Ledger::Key, Traffic> traffic_;
  std::map<std::tuple<pid_t, std::uint64_t, std::uint64_t>, activity::Path> paths_;
  std::set<std::uint32_t> datagram_senders_;
  /// The manager's messages that the job has sent and not yet taken, by their ports.
  std::set<std::tuple<activity::Managed::Kind, std::uint32_t, std::uint32_t>> on_their_way_;
  std::uint32_t management_psn_ = 0;
};

}  // namespace verbena::cli
