#pragma once

#include <sys/resource.h>

#include <deque>
#include <map>
#include <set>
#include <span>
#include <string_view>
#include <unordered_map>

#include "base/biased_lock.hpp"
#include "base/fork.hpp"
#include "base/reactor.hpp"
#include "provider/software/instruments/check/delays.hpp"
#include "provider/software/instruments/check/records.hpp"
#include "provider/software/instruments/check/reporter.hpp"
#include "provider/software/instruments/releases.hpp"
#include "provider/software/seams.hpp"

namespace verbena::software::check {

/// The part of `verbena run --check` that is in the program. It follows each request from its post to the
/// poll that tells the program of its end, and reports a mistake once the device has come upon it.
///
/// As the gate, it holds a request until the thread that posted it waits for something, as an adapter may. So
/// a buffer that is reused too soon has really changed before the device reads it, and no report is a guess.
///
/// A process has at most one, which is never destroyed.
class Checker final : public Observer, public Gate {
 public:
  /// Throws if the command cannot be reached.
  Checker();
  virtual ~Checker() = default;

  void observe(const Happening& happening) noexcept override;
  Verdict admit(const Engine& engine, const Request& request, std::uint32_t position) noexcept override;
  int admit(const char* call) noexcept override;

  /// The process is exiting: nothing is held from now on.
  void stop_holding();
  /// The program's last destructor has run.
  void report_leaks();
  /// It has run out of memory, and checks nothing more.
  void give_up(const std::exception& error) noexcept;

  [[nodiscard]] bool is_inherited() const noexcept { return stamp_.is_inherited(); }

 private:
  /// It comes after all the device's locks. So nothing that takes one of those is called under it.
  class Lock {
   public:
    [[gnu::always_inline]] explicit Lock(Checker& checker) : lock_(checker.lock_) {
      if (checker.freed_blocks_.has_some()) [[unlikely]] {
        checker.take_freed_blocks();
      }
    }

   private:
    OwnHeapUse heap_use_;
    base::Held<base::LockLevel::instrument> lock_;
  };
  struct Object {
    const char* what;
    const Stack* made_at;
    bool is_the_librarys = false;
  };
  /// A poll that is to pause before it returns a receive.
  struct Pause {
    const Stack* place = nullptr;
    Deadline end{};
  };

  // Each on() takes the lock, and all else needs it unless it says so.

  // checker.cpp: objects and regions.
  void on(const happening::Opened& opened);
  void on(const happening::Made& made);
  void on(const happening::Unmade& unmade);
  void on(const happening::Registered& registered);
  void on(const happening::Deregistering& deregistering);
  void on(const happening::Released& release);
  void on(const happening::Stalled& stalled);
  /// How many threads of the process have a name that starts so. It needs no lock.
  static unsigned count_threads(std::string_view prefix);
  [[gnu::cold]] void take_freed_blocks() noexcept;
  /// Needs no lock.
  const Stack* here() {
    const OwnHeapUse heap_use;
    return stacks_.here();
  }
  [[nodiscard]] const Stack* made_at(const void* object) const;
  [[nodiscard]] bool is_the_librarys(const void* object) const;
  /// Calls `visit(label, place, what)` for each object that is left for the program to destroy.
  template <typename Visit>
  void for_each_leak(Visit visit) const;
  /// These two are called with no lock.
  void wait_for_device_threads();
  bool wait_for_service();

  // checker_queues.cpp: their sizes, and who waits for them.
  void on(const happening::QueuePairMade& made);
  void on(const happening::SizesAsked& asked);
  void on(const happening::Resized& resized);
  void on(const happening::Outgrown& outgrown);
  void on(const happening::SendQueueFull& full);
  void on(const happening::ReceiveMissed& missed);
  void on(const happening::Ending& ending);
  void on(const happening::Armed& armed);
  void on(const happening::Waiting& waiting);
  CompletionQueueRecord& record_of(const CompletionQueue& queue);
  QueuePairRecord& pair_of(std::uint32_t number) {
    return *(latest_pair_ != nullptr && latest_pair_->number == number ? latest_pair_
                                                                       : latest_pair_ = &pairs_.at(number));
  }
  void forget_queue_pair(QueuePairRecord& pair);
  /// A work queue counts from its first use, since many a queue pair only sends or only receives.
  void note_use(QueuePairRecord& pair, QueuePairRecord::Share& share) {
    if (!share.is_counted) [[unlikely]] {
      count_share(pair, share);
    }
  }
  void count_share(QueuePairRecord& pair, QueuePairRecord::Share& share);
  void check_asked(const QueuePairRecord& pair, const Work& work, const char* what, std::uint64_t used,
                   std::uint32_t asked) {
    if (used > asked) [[unlikely]] {
      report_unasked(pair, work, what, used, asked);
    }
  }
  void report_unasked(const QueuePairRecord& pair, const Work& work, const char* what, std::uint64_t used,
                      std::uint32_t asked);
  void check_read_depth(const Engine& engine, const QueuePairRecord& pair, const Work& read);
  void report_late(const ReceiveQueueRecord::Miss& miss, const Work& receive);
  void hold(QueuePairRecord& pair, Work& work);
  /// Lets go what this thread has posted. It is called with no lock.
  void release_own_requests();
  /// These two are called with no lock. The first returns whether it has seen a queue of the channel armed.
  bool check_for_missed_completions(const CompletionChannel& channel);
  void check_for_arming(const CompletionChannel& channel);

  // checker_requests.cpp: the memory of each request.
  void on(const happening::Posted& posted);
  void on(const happening::ReceivePosted& posted);
  void on(const happening::SharedReceivePosted& posted);
  void on(const happening::Finished& finished);
  void on(const happening::Received& received);
  void on(const happening::Polled& polled);
  Work& add_work(WorkList& list, std::uint64_t id, std::span<const detail::Sge> elements, const Stack* place);
  Work& add_receive(ReceiveQueueRecord& queue, const detail::ReceiveWr& request, const Stack* place);
  void start(const Engine& engine, const Request& request, const QueuePairRecord& pair, Work& work);
  void report_change(const Work& work, std::uint32_t length, std::uint32_t changed);
  void retire(Work& work);
  void retire_all(WorkList& list);
  /// It retires nothing if it returns a pause.
  Pause retire_polled(const WorkCompletion& completion, bool may_pause);
  [[nodiscard]] const Stack* registered_at(const Work& work) const;

  // checker_targets.cpp: the memory that the device fills.
  void expect_data(RangeIndex<Work>& index, Work& work);
  void forget_data(Work& work) noexcept;
  /// Returns whether a read is yet to land on the source of `work`.
  bool check_fence(const QueuePairRecord& pair, const Work& work, bool is_inline);
  /// Whether another request may have written to the target of `read` since that was posted.
  [[nodiscard]] bool may_have_been_filled(const Work& read) const;
  void land(Work& work, std::uint32_t skipped, std::uint32_t length);
  /// The clock's epoch, unless the receive's data may yet be overwritten and that is worth waiting for.
  Deadline end_of_pause(const Work& receive);
  /// It is called with no lock.
  void pause(CompletionQueue& queue, const Stack& place, Deadline end);

  // checker_failures.cpp: whose mistake a failure is.
  void on(const happening::Refused& refused);
  void on(const happening::Denied& denied);
  void on(const happening::StateChanged& change);
  void report_failed(const Engine& engine, const QueuePairRecord& pair, const Work& work,
                     CompletionStatus status);
  void report_refused(const Engine& engine, const QueuePairRecord& pair);
  void report_overrun(const Engine& engine);
  /// Returns whether the region of `element`, or its memory, has gone. `work` is null for a request of the
  /// peer's.
  bool report_if_gone(const Engine& engine, const detail::Sge& element, const Work* work);
  /// Returns whether the program has freed some of `touched` since it posted `work`.
  bool report_if_freed(const Work& work, AddressRange touched);

  // With `Self`, Clang waits until the class is complete.
  template <typename What, typename Self = Checker>
  static constexpr bool follows = requires(Self& checker, const What& what) { checker.on(what); };

  base::ProcessStamp stamp_;
  Stacks stacks_;
  FreedBlocks freed_blocks_;
  Unmappings unmappings_;
  std::atomic<bool> has_given_up_ = false;
  std::atomic<bool> may_arm_elsewhere_ = false;  // A wait with nothing armed has found other threads.

  base::BiasedLock<base::LockLevel::instrument> lock_;
  Reporter reporter_;
  Moment now_ = 0;
  std::unordered_map<const void*, Object> objects_;
  Regions regions_;
  std::unordered_map<std::uint32_t, QueuePairRecord> pairs_;  // By number.
  QueuePairRecord* latest_pair_ = nullptr;
  std::unordered_map<const void*, std::uint32_t> pair_numbers_;  // By engine.
  std::unordered_map<const void*, ReceiveQueueRecord> shared_queues_;
  std::unordered_map<const void*, CompletionQueueRecord> completion_queues_;
  std::map<std::thread::id, ThreadRecord> threads_;
  std::set<base::Reactor*> device_threads_;
  RangeIndex<Work> awaited_;      // The targets of reads and atomics that have not finished.
  RangeIndex<Work> expected_;     // Those of receives.
  RangeIndex<Work> landed_;       // The data of receives and reads that have not been polled.
  Moment latest_forgetting_ = 0;  // When a target last left those three for good.
  std::deque<Work> all_work_;
  std::vector<Work*> spare_work_;
  CopyPool copies_;
  Delays delays_;
  const bool hides_targets_;
  bool holds_requests_ = true;
  bool is_over_memory_limit_ = false;

  /// How many more of this thread's polls must find nothing before it counts as waiting. 0 if it holds
  /// nothing.
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local unsigned polls_until_release = 0;
};

/// Has Checker::stop_holding() run at exit, before the handlers that exist by now.
void stop_holding_at_exit();

}  // namespace verbena::software::check
