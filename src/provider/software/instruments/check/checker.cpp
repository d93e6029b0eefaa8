#include "provider/software/instruments/check/checker.hpp"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>

#include "base/immortal.hpp"
#include "base/own_objects.hpp"
#include "base/sanitizers.hpp"
#include "base/thread.hpp"
#include "provider/software/memory/shadow.hpp"

namespace verbena::software::check {
namespace {

constexpr std::chrono::seconds patience_at_exit{2};

constinit std::atomic<Checker*> latest_checker = nullptr;
constinit std::atomic<bool> exits_in_failure = false;

void run_at_exit(void (Checker::*step)()) noexcept {
  const base::HiddenFromSanitizer hidden;
  if (Checker* const checker = latest_checker.load(); checker != nullptr && !checker->is_inherited()) {
    try {
      (checker->*step)();
    } catch (const std::exception& error) {
      checker->give_up(error);
    }
  }
}

// This runs after the program's own destructors, those of the libraries that use ours, and the service's.
[[gnu::destructor(101)]] void report_leaks_at_exit() noexcept { run_at_exit(&Checker::report_leaks); }

void note_status_at_exit() {
  struct Handler {
    Handler() noexcept {
      static_cast<void>(
          ::on_exit([](int status, void* /*none*/) { exits_in_failure = status != 0; }, nullptr));
    }
  };
  base::immortal<Handler>();
}

}  // namespace

void stop_holding_at_exit() {
  struct Handler {
    Handler() noexcept {
      static_cast<void>(std::atexit([] { run_at_exit(&Checker::stop_holding); }));
    }
  };
  base::immortal<Handler>();
}

Checker::Checker() : hides_targets_(shadow::start_hiding()) {
  [this]<typename... What>(const std::variant<What...>* /*all*/) {
    ignored_ = {!follows<What>...};
  }(static_cast<const Happening*>(nullptr));
  latest_checker = this;
  note_status_at_exit();
}

void Checker::observe(const Happening& happening) noexcept {
  if (has_given_up_.load(std::memory_order_relaxed)) {
    return;
  }
  const int number = errno;
  try {
    std::visit(
        [this]<typename What>([[maybe_unused]] const What& what) {
          if constexpr (follows<What>) {
            this->on(what);
          }
        },
        happening);
  } catch (const std::exception& error) {
    give_up(error);
  }
  errno = number;
}

// With a gap in its records it could only raise false alarms.
void Checker::give_up(const std::exception& error) noexcept {
  if (!has_given_up_.exchange(true)) {
    const base::CancellationGuard no_cancel;
    shadow::reveal({.start = 0, .end = UINTPTR_MAX});
    static_cast<void>(
        std::fprintf(stderr, "verbena: this process is not checked from here on: %s\n", error.what()));
  }
}

const Stack* Checker::made_at(const void* object) const {
  const auto found = objects_.find(object);
  return found != objects_.end() ? found->second.made_at : nullptr;
}

bool Checker::is_the_librarys(const void* object) const {
  const auto found = objects_.find(object);
  return found != objects_.end() && found->second.is_the_librarys;
}

void Checker::on(const happening::Opened& /*opened*/) {
  const Lock lock(*this);
  reporter_.report_opened();
}

void Checker::on(const happening::Made& made) {
  const Stack* const place = here();
  const Lock lock(*this);
  objects_[made.object] = {
      .what = made.what, .made_at = place, .is_the_librarys = base::OwnObjects::are_being_made()};
}

void Checker::on(const happening::Unmade& unmade) {
  const Lock lock(*this);
  objects_.erase(unmade.object);
  completion_queues_.erase(unmade.object);
  if (auto shared = shared_queues_.extract(unmade.object)) {
    retire_all(shared.mapped().posted);
    for (auto& [object, queue] : completion_queues_) {
      if (const auto share = queue.shared_queues.extract(&shared.mapped())) {
        queue.slots -= share.mapped();
      }
    }
  }
  if (const auto number = pair_numbers_.extract(unmade.object)) {
    forget_queue_pair(pair_of(number.mapped()));
  }
}

void Checker::on(const happening::Registered& registered) {
  const Stack* const place = here();
  rlimit limit{.rlim_cur = RLIM_INFINITY, .rlim_max = RLIM_INFINITY};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  const Lock lock(*this);
  regions_.add(registered.registration, registered.domain, place);
  if (regions_.pinned_bytes() > limit.rlim_cur && !std::exchange(is_over_memory_limit_, true)) {
    reporter_.report(Kind::locked_memory, {{"registered at", place}}, [&] {
      return fmt::format("with this region they have {} KiB, and the limit is {} KiB",
                         grouped(regions_.pinned_bytes() / 1024), grouped(limit.rlim_cur / 1024));
    });
  }
}

void Checker::on(const happening::Deregistering& deregistering) {
  const Registration& registration = deregistering.registration;
  const Stack* const place = here();
  const Lock lock(*this);
  regions_.remove(registration, place, ++now_);
  shadow::reveal(AddressRange::of(registration.memory, registration.length));
}

// It is no mistake yet: a program may free its buffers and then destroy the queue pair, with no traffic
// between.
void Checker::on(const happening::Released& release) {
  if (release.how != happening::Released::How::freed) {
    unmappings_.add(release.range);
    shadow::reveal(release.range);  // The allocator of a sanitizer is never the caller.
    return;
  }
  if (const OwnHeapUse heap_use; regions_.overlap(release.range)) {
    freed_blocks_.add({.range = release.range, .freed_at = here()});
  }
}

void Checker::take_freed_blocks() noexcept {
  for (const FreedBlocks::Block& block : freed_blocks_.take()) {
    const auto is_freed = [&](const Work::Piece& piece) {
      return common_part(piece.memory, block.range).size() != 0;
    };
    const auto mark = [&](const WorkList& list) {
      for (Work* const work : list) {
        if (std::ranges::any_of(work->pieces, is_freed)) {
          work->facts.freed_at = block.freed_at;
          work->facts.freed = block.range;
        }
      }
    };
    for (const auto& [number, pair] : pairs_) {
      mark(pair.sends);
      mark(pair.own_receives.posted);
    }
    for (const auto& [object, queue] : shared_queues_) {
      mark(queue.posted);
    }
  }
}

unsigned Checker::count_threads(std::string_view prefix) {
  const base::OpeningScope scope;
  std::error_code failure;
  unsigned count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", failure)) {
    std::string name;
    std::getline(std::ifstream(task.path() / "comm"), name);
    count += name.starts_with(prefix) ? 1U : 0U;
  }
  return count;
}

void Checker::on(const happening::Stalled& stalled) {
  // Another thread may only be slow to acknowledge.
  constexpr std::chrono::seconds patience_with_other_threads{10};
  if (stalled.waited < patience_with_other_threads && count_threads("") - count_threads("verbena-") != 1) {
    return;
  }
  const Stack* const place = here();
  const Lock lock(*this);
  reporter_.flush();  // The command ends the process.
  reporter_.report(Kind::unacknowledged_events, {{"called at", place}}, [&] {
    return fmt::format("{} waits for {} {}", stalled.call, grouped(stalled.events),
                       stalled.events == 1 ? "event" : "events");
  });
}

// One that is in the middle of a turn keeps a queue pair that the program has destroyed, and all that this
// uses. It may also be halfway through letting those go.
void Checker::wait_for_device_threads() {
  std::set<base::Reactor*> threads;
  if (const Lock lock(*this); !objects_.empty()) {
    threads = device_threads_;
  }
  for (base::Reactor* const thread : threads) {
    const auto turn = std::make_shared<std::promise<void>>();
    thread->post([turn] { turn->set_value(); });
    base::uncancelled([&] { turn->get_future().wait_for(patience_at_exit); });
  }
}

template <typename Visit>
void Checker::for_each_leak(Visit visit) const {
  for (const auto& [address, object] : objects_) {
    if (!object.is_the_librarys) {
      visit("made at", object.made_at, object.what);
    }
  }
  for (const auto& [key, region] : regions_.all()) {
    if (!is_the_librarys(region.domain)) {
      visit("registered at", region.registered_at, "a region");
    }
  }
}

// A channel that the program has dropped is closed in the background, and keeps its group's objects until
// then. Its data has been delivered by now. Returns false if such a close is still waiting for its peer.
bool Checker::wait_for_service() {
  if (count_threads("verbena-service") != 0) {
    base::poll_with_backoff(Clock::now() + patience_at_exit, [this] {
      const Lock lock(*this);
      bool has_none = true;
      for_each_leak([&](auto... /*leak*/) { has_none = false; });
      return has_none;
    });
  }
  return count_threads("verbena-close") == 0;
}

void Checker::report_leaks() {
  if (has_given_up_) {
    return;
  }
  // A program that gives up seldom cleans up, and notes on that would bury the reason.
  const bool counts_leaks = !exits_in_failure && wait_for_service();
  wait_for_device_threads();
  const Lock lock(*this);
  if (counts_leaks) {
    for_each_leak([this](const char* label, const Stack* place, const char* what) {
      reporter_.report(Kind::leak, {{label, place}}, [&] { return what; });
    });
  }
  reporter_.flush();
}

}  // namespace verbena::software::check
