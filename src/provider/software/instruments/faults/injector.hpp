#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/reactor.hpp"
#include "provider/software/device.hpp"
#include "provider/software/instruments/faults/dice.hpp"
#include "provider/software/instruments/faults/trigger.hpp"
#include "provider/software/seams.hpp"
#include "settings/faults.hpp"

namespace verbena::software::faults {

/// Carries out `--fault` and `verbena inject`. It is in the seams only while it has faults, as their foremost
/// gate. If it runs out of memory it ends the process, since a test must not go on without its faults.
///
/// It decides a request's fate at the post, so that the choice does not depend on when or how often a link
/// asks, and so that the delays of requests in a row overlap as a wire's do. Whatever needs a device's lock
/// is done by advance(), for which a request may have to wait.
class Injector final : public Observer, public Gate, public base::Reactor::Client {
 public:
  /// The gate that `seams` has by now, if any, is asked about all that this one lets through.
  explicit Injector(Seams& seams) noexcept : seams_(seams), next_(seams.gate) {}

  // The callers of these three hold no lock. The first two have taken effect when they return.

  void add(std::span<const settings::Fault> faults, std::uint64_t seed);
  /// Ends every fault that can end.
  void clear();
  /// Reports the faults that never fired, and those that fired more often than was said.
  void sum_up() noexcept;

  void observe(const Happening& happening) noexcept override;
  Verdict admit(const Engine& engine, const Request& request, std::uint32_t position) noexcept override;
  int admit(const char* call) noexcept override;
  bool separates(const DeviceCore& device, const Peer& peer) noexcept override;
  void on_timer(base::Reactor::Timer timer) noexcept override;

 private:
  struct Fate {
    enum class Stage : std::uint8_t { decided, awaits_errand, met };

    Deadline held_until{};
    Trigger* trigger = nullptr;  // The first that has fired for it, but for delays.
    Stage stage = Stage::decided;
  };

  struct Sender {
    std::weak_ptr<QueuePair> queue_pair;
    Device* device;
    std::uint64_t ordinal;
    std::uint64_t posted = 0;
    std::vector<Fate> fates{};  // A ring, from the first post on.

    Fate& fate_at(std::uint32_t position) noexcept { return fates[position & (fates.size() - 1)]; }
  };

  /// What has to be done before a request can meet its fate.
  struct Errand {
    Trigger* trigger;
    std::weak_ptr<QueuePair> queue_pair;
    Device* device;
    const Engine* engine;
    std::uint32_t position;
  };

  /// What advance() has found to be due.
  struct Agenda {
    std::vector<Errand> errands{};
    std::vector<Trigger*> begun{};
    bool changes_partitions = false;
  };

  // injector.cpp
  void take_seams(bool is_to_take);
  /// It needs mutex_.
  void adopt(QueuePair& queue_pair, const Engine& engine);

  // injector_requests.cpp. These need mutex_.
  void decide(const happening::Posted& posted);
  Verdict judge(const Engine& engine, const Request& request, std::uint32_t position);

  // injector_devices.cpp. These need advancing_.
  void advance();
  Agenda follow_clock(std::span<const std::shared_ptr<Device>> devices);
  /// Returns whether the device has changed.
  bool follow_triggers(Device& device);
  void begin(Trigger& trigger, std::span<const std::shared_ptr<Device>> devices);
  void run(const Errand& errand, std::span<const std::shared_ptr<Device>> devices);
  void announce(Trigger& trigger, std::string_view victim);

  Seams& seams_;
  Gate* const next_;
  std::mutex advancing_;  // It comes before all the device's locks,
  std::mutex mutex_;      // and this one after them. It guards all below.
  std::list<Trigger> triggers_;
  std::list<Trigger> cleared_;
  std::unordered_map<const void*, Sender> senders_;  // By engine.
  std::uint64_t senders_made_ = 0;
  std::vector<Errand> errands_;
  base::Reactor* reactor_ = nullptr;  // That of the first device.
};

}  // namespace verbena::software::faults
