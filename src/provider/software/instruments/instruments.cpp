#include "provider/software/instruments/instruments.hpp"

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>

#include "base/fork.hpp"
#include "base/logging.hpp"
#include "provider/software/instruments/check/checker.hpp"
#include "provider/software/instruments/debug_log.hpp"
#include "provider/software/instruments/faults/injector.hpp"
#include "provider/software/instruments/faults/orders.hpp"
#include "provider/software/instruments/inspection.hpp"
#include "provider/software/instruments/recorder.hpp"
#include "provider/software/instruments/releases.hpp"
#include "provider/software/instruments/shuffle/shuffler.hpp"
#include "supervision/order.hpp"
#include "supervision/roll_call.hpp"
#include "supervision/status.hpp"
#include "supervision/uplink.hpp"

namespace verbena::software {
namespace {

void answer_roll_call() {
  if (std::getenv(supervision::roll_call_variable) == nullptr) {  // NOLINT(concurrency-mt-unsafe)
    return;
  }
  try {
    supervision::Uplink(supervision::roll_call_variable)
        .send({std::string(supervision::program_topic), program_invocation_short_name});
  } catch (const Error& error) {
    base::log(LogLevel::info, "{}", error.what());  // It has outlived the command, and still gets its faults.
  }
}

struct Instruments {
  Instruments() {
    seams.inquiry = supervision::status_inquiry;
    seams.answer = inspect;
    if (base::is_logged(LogLevel::debug)) {
      seams.observers.push_back(&debug_log);
    }
    if (const char* bytes = std::getenv(supervision::record_variable)) {  // NOLINT(concurrency-mt-unsafe)
      start_recording(std::strtoull(bytes, nullptr, 10));
    }
    if (is_check_wanted()) {
      start_checking();
    }
    start_shuffling();
    start_injecting();
    answer_roll_call();
  }

  void start_recording(std::uint64_t payload_bytes) {
    try {
      seams.observers.push_back(&recorder.emplace(payload_bytes));
    } catch (const Error& error) {
      fmt::print(stderr, "verbena: this process is not recorded: {}\n", error.what());
    }
  }

  void start_checking() {
    try {
      checker.emplace();
    } catch (const Error& error) {
      // Whatever the log's level: the user has asked for a check, and must not take silence for a pass.
      fmt::print(stderr, "verbena: this process is not checked: {}\n", error.what());
      return;
    }
    seams.allows_direct_access = seams.observers.empty();  // A request that is to fail still comes here.
    seams.observers.push_back(&*checker);
    seams.gate = &*checker;
    watch_releases(seams);
  }

  void start_shuffling() {
    try {
      if (const auto seed = shuffle::seed_from_environment()) {
        seams.observers.push_back(&shuffler.emplace(*seed));
      }
    } catch (const Error& error) {
      fmt::print(stderr, "verbena: this process is not shuffled: {}\n", error.what());
    }
  }

  void start_injecting() {
    seams.order_prefix = supervision::order_prefix;
    seams.take_order = [](DeviceCore& device, std::string_view words, base::Descriptor caller) {
      base::per_process<Instruments>().orders.take(device, words, std::move(caller));
    };
    try {
      const settings::FaultPlan plan = settings::FaultPlan::from_environment(program_invocation_short_name);
      if (!plan.faults.empty()) {
        made_injector().add(plan.faults, plan.seed);
      }
    } catch (const Error& error) {
      fmt::print(stderr, "verbena: this process gets no faults: {}\n", error.what());
    }
  }

  faults::Injector& made_injector() {
    if (injector) {
      return *injector;
    }
    injector = std::make_shared<faults::Injector>(seams);
    // A forked child inherits the handler, and has an injector of its own only if it uses the device.
    static std::atomic<Instruments*> latest = nullptr;
    if (latest.exchange(this) == nullptr) {
      std::atexit([] {
        if (Instruments& own = *latest.load(); !own.stamp.is_inherited()) {
          own.injector->sum_up();
        }
      });
    }
    return *injector;
  }

  base::ProcessStamp stamp;
  DebugLog debug_log;
  std::optional<Recorder> recorder;
  std::optional<check::Checker> checker;
  std::optional<shuffle::Shuffler> shuffler;
  std::shared_ptr<faults::Injector> injector;
  faults::Orders orders{[this]() -> faults::Injector& { return made_injector(); }};
  Seams seams;
};

}  // namespace

bool is_check_wanted() noexcept {
  return std::getenv(supervision::check_variable) != nullptr;  // NOLINT(concurrency-mt-unsafe)
}

const Seams& instruments() { return base::per_process<Instruments>().seams; }

}  // namespace verbena::software
