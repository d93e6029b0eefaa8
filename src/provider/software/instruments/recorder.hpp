#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "provider/software/seams.hpp"
#include "supervision/activity.hpp"
#include "supervision/uplink.hpp"

namespace verbena::software {

/// Tells `verbena run` what happens, for its capture and its trace. It keeps nothing back, so a crash loses
/// nothing, and the command has heard of a request before its peer can.
class Recorder final : public Observer {
 public:
  /// It sends at most `payload_bytes` of each payload. Throws if the command cannot be reached.
  explicit Recorder(std::uint64_t payload_bytes) : payload_bytes_(payload_bytes) {}

  void observe(const Happening& happening) noexcept override;

 private:
  template <typename Other>
  void on(const Other& /*happening*/) const noexcept {}
  void on(const happening::Opened& opened) const;
  void on(const happening::Raised& raised) const;
  void on(const happening::Injected& injected) const;
  void on(const happening::QueuePairMade& made) const;
  void on(const happening::Unmade& unmade) const;
  void on(const happening::Connected& connected) const;
  void on(const happening::PathMade& made) const;
  void on(const happening::StateChanged& change) const;
  void on(const happening::Posted& posted) const;
  void on(const happening::Started& started) const;
  void on(const happening::Finished& finished) const;
  void on(const happening::ReceivePosted& posted) const;
  void on(const happening::ReceiveMissed& missed) const;
  void on(const happening::Received& received) const;
  void on(const happening::Served& served) const;
  void on(const happening::Managed& managed) const;

  void send(const supervision::Activity::What& what, std::string data = {}) const;
  /// Sends `what` for each piece of a payload. `read(offset, bytes)` returns false if the memory has gone.
  template <typename What, typename Read>
  void send_pieces(What what, std::uint32_t length, Read read) const;

  const std::uint64_t payload_bytes_;
  const supervision::Uplink uplink_;
  std::atomic<bool> has_given_up_ = false;
};

}  // namespace verbena::software
