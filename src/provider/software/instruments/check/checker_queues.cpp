// The sizes of queues, the holding of requests, and the threads that wait.

#include <algorithm>
#include <string_view>

#include "provider/software/instruments/check/checker.hpp"
#include "provider/software/memory/domain.hpp"
#include "provider/software/queue_pair/queue_pair.hpp"

namespace verbena::software::check {
namespace {

void resume(const std::shared_ptr<provider::QueuePair>& queue_pair) noexcept {
  if (queue_pair) {
    static_cast<QueuePair&>(*queue_pair).resume();
  }
}

}  // namespace

CompletionQueueRecord& Checker::record_of(const CompletionQueue& queue) {
  const CompletionQueueRecord first{.made_at = made_at(&queue), .capacity = queue.setup().capacity};
  return completion_queues_.try_emplace(&queue, first).first->second;
}

void Checker::on(const happening::QueuePairMade& made) {
  stop_holding_at_exit();
  const Engine& engine = made.engine;
  const auto* const shared =
      static_cast<const SharedReceiveQueue*>(made.queue_pair.setup().shared_receives.get());
  base::Reactor& device_thread = DeviceCore::of(made.queue_pair.domain()->device()).reactor();
  const Lock lock(*this);
  device_threads_.insert(&device_thread);
  pair_numbers_[&engine] = engine.number();
  QueuePairRecord& pair = pairs_[engine.number()];
  pair.number = engine.number();
  auto& queue_pair = static_cast<QueuePair&>(made.queue_pair);
  pair.handle = std::shared_ptr<provider::QueuePair>(queue_pair.shared_from_this(), &queue_pair);
  pair.made_at = made_at(&engine);
  pair.send_share = {.queue = &record_of(engine.send_completions()), .slots = engine.limits().sends};
  pair.receive_share = {.queue = &record_of(engine.receive_completions()),
                        .slots = shared != nullptr ? shared->limits().receives : engine.limits().receives};
  pair.send_share.queue->handle = engine.send_completions().weak_from_this();
  pair.receive_share.queue->handle = engine.receive_completions().weak_from_this();
  if (shared != nullptr) {
    pair.receives = &shared_queues_[shared];
  }
  if (is_the_librarys(static_cast<const Domain*>(made.queue_pair.domain().get()))) {
    for (const void* const object : std::initializer_list<const void*>{&engine, &engine.send_completions(),
                                                                       &engine.receive_completions()}) {
      objects_.at(object).is_the_librarys = true;
    }
  }
}

void Checker::forget_queue_pair(QueuePairRecord& pair) {
  for (WorkList* list : {&pair.sends, &pair.own_receives.posted, &pair.received}) {
    retire_all(*list);
  }
  pair.send_share.queue->slots -= pair.send_share.is_counted ? pair.send_share.slots : 0;
  if (pair.receive_share.is_counted && pair.receives == &pair.own_receives) {
    pair.receive_share.queue->slots -= pair.receive_share.slots;
  }
  const std::uint32_t number = pair.number;
  for (const std::thread::id thread : pair.posters) {
    std::erase(threads_[thread].held, number);
  }
  latest_pair_ = nullptr;
  pairs_.erase(number);
}

void Checker::on(const happening::SizesAsked& asked) {
  const Lock lock(*this);
  pair_of(asked.queue_pair).asked = asked;
}

void Checker::on(const happening::Resized& resized) {
  const Lock lock(*this);
  record_of(resized.queue).capacity = resized.capacity;
}

// An adapter may keep the slot of a shared receive until its completion is polled. So a queue that has an
// entry for each slot may never overrun there.
void Checker::on(const happening::Outgrown& outgrown) {
  const Lock lock(*this);
  if (const CompletionQueueRecord& queue = record_of(outgrown.queue); queue.slots > queue.capacity) {
    reporter_.report(Kind::queue_overrun, {{"made at", queue.made_at}}, [&] {
      return fmt::format("it holds {}, and had one more completion; a shared receive queue reports to it",
                         grouped(queue.capacity));
    });
  }
}

void Checker::count_share(QueuePairRecord& pair, QueuePairRecord::Share& share) {
  const bool is_shared = &share == &pair.receive_share && pair.receives != &pair.own_receives;
  CompletionQueueRecord& queue = *share.queue;
  share.is_counted = true;
  if (is_shared && !queue.shared_queues.try_emplace(pair.receives, share.slots).second) {
    return;
  }
  const bool had_room = queue.slots <= queue.capacity;
  queue.slots += share.slots;
  if (had_room && queue.slots > queue.capacity) {
    reporter_.report(Kind::small_completion_queue,
                     {{"made at", queue.made_at}, {"queue pair at", pair.made_at}}, [&] {
                       return fmt::format("it holds {}, and with queue pair {:#x} they have {} slots",
                                          grouped(queue.capacity), pair.number, grouped(queue.slots));
                     });
  }
}

void Checker::report_unasked(const QueuePairRecord& pair, const Work& work, const char* what,
                             std::uint64_t used, std::uint32_t asked) {
  reporter_.report(Kind::unrequested_space,
                   {{"posted at", work.facts.posted_at}, {"queue pair at", pair.made_at}}, [&] {
                     return fmt::format("{}: it needs a {} of {}, and the program asked for {}", work.name(),
                                        what, grouped(used), grouped(asked));
                   });
}

// A peer that allows none refuses the request, and one that has negotiated its depth tells none.
void Checker::check_read_depth(const Engine& engine, const QueuePairRecord& pair, const Work& read) {
  const std::uint32_t allowed = engine.peer_path().responder_resources;
  const std::uint32_t outstanding = std::min(read.facts.reads_with_it, engine.terms().initiator_depth);
  if (allowed != 0 && outstanding > allowed) {
    reporter_.report(
        Kind::too_many_reads, {{"posted at", read.facts.posted_at}, {"queue pair at", pair.made_at}}, [&] {
          return fmt::format(
              "{}: {} are outstanding, since max_rd_atomic is {}, and the peer's max_dest_rd_atomic is {}",
              read.name(), outstanding, engine.terms().initiator_depth, allowed);
        });
  }
}

void Checker::on(const happening::SendQueueFull& full) {
  {
    const Lock lock(*this);
    const WorkList& sends = pair_of(full.engine.number()).sends;
    if (!full.engine.is_ready() || sends.size() < full.engine.limits().sends ||
        std::ranges::any_of(sends, [](const auto& work) { return work->facts.is_signaled; })) {
      return;
    }
  }
  const Stack* const place = here();
  const Lock lock(*this);
  const QueuePairRecord& pair = pair_of(full.engine.number());
  reporter_.report(Kind::nothing_signaled, {{"posted at", place}, {"queue pair at", pair.made_at}}, [&] {
    return fmt::format("queue pair {:#x}: its {} slots will never be free again", pair.number,
                       grouped(full.engine.limits().sends));
  });
}

void Checker::on(const happening::ReceiveMissed& missed) {
  const Lock lock(*this);
  const QueuePairRecord& pair = pair_of(missed.engine.number());
  pair.receives->miss = {.queue_pair = pair.number, .delay = missed.engine.terms().receiver_not_ready_delay};
}

void Checker::report_late(const ReceiveQueueRecord::Miss& miss, const Work& receive) {
  reporter_.report(Kind::late_receive, {{"posted at", receive.facts.posted_at}}, [&] {
    return fmt::format(
        "queue pair {:#x}: with its min_rnr_timer, an adapter makes the sender wait {:g} ms each time",
        miss.queue_pair, std::chrono::duration<double, std::milli>(miss.delay).count());
  });
}

void Checker::hold(QueuePairRecord& pair, Work& work) {
  if (!holds_requests_) {
    return;
  }
  work.facts.is_to_be_held = true;
  if (const std::thread::id thread = std::this_thread::get_id();
      std::ranges::find(pair.posters, thread) == pair.posters.end()) {
    pair.posters.push_back(thread);
    threads_[thread].held.push_back(pair.number);
  }
  polls_until_release = Delays::polls_of_a_wait;
}

void Checker::release_own_requests() {
  polls_until_release = 0;
  const std::thread::id thread = std::this_thread::get_id();
  for (bool has_more = true; has_more;) {
    std::shared_ptr<provider::QueuePair> next;
    {
      const Lock lock(*this);
      std::deque<std::uint32_t>& held = threads_[thread].held;
      if (held.empty()) {
        return;
      }
      QueuePairRecord& pair = pair_of(held.front());
      held.pop_front();
      has_more = !held.empty();
      std::erase(pair.posters, thread);
      pair.released_until = now_;
      next = pair.handle.lock();
    }
    resume(next);
  }
}

// An adapter would most likely have sent the thread's requests before such a call, and programs count on
// that. Ending comes too late for a datagram that has yet to find its way.
int Checker::admit(const char* call) noexcept try {
  const std::string_view name = call;
  const bool counts_on_them = name == "ibv_destroy_qp" || name == "ibv_modify_qp" ||
                              name == "ibv_resize_cq" || name.starts_with("rdma_");
  if (counts_on_them && polls_until_release != 0 && !has_given_up_) {
    release_own_requests();
  }
  return 0;
} catch (const std::exception& error) {
  give_up(error);
  return 0;
}

void Checker::on(const happening::Ending& ending) {
  const Lock lock(*this);
  pair_of(ending.engine.number()).released_until = now_;
}

void Checker::stop_holding() {
  std::vector<std::weak_ptr<provider::QueuePair>> held;
  {
    const Lock lock(*this);
    holds_requests_ = false;
    for (auto& [number, pair] : pairs_) {
      pair.released_until = now_;
      if (!pair.posters.empty()) {
        held.push_back(pair.handle);
      }
    }
  }
  for (const auto& queue_pair : held) {
    resume(queue_pair.lock());
  }
}

void Checker::on(const happening::Armed& armed) {
  constexpr std::size_t most_remembered = 16;
  const std::weak_ptr<provider::CompletionQueue> queue = armed.queue.weak_from_this();
  const Lock lock(*this);
  auto& latest = threads_[std::this_thread::get_id()].armed;
  std::erase_if(latest,
                [&](const auto& other) { return !other.owner_before(queue) && !queue.owner_before(other); });
  latest.push_front(queue);
  latest.resize(std::min(latest.size(), most_remembered));
}

// Only the queues that this thread arms count, since another may be about to poll the rest.
bool Checker::check_for_missed_completions(const CompletionChannel& channel) {
  std::vector<std::weak_ptr<provider::CompletionQueue>> armed;
  {
    const Lock lock(*this);
    const auto& latest = threads_[std::this_thread::get_id()].armed;
    armed.assign(latest.begin(), latest.end());
  }
  bool has_armed_one = false;
  for (const auto& weak : armed) {
    const auto queue = std::static_pointer_cast<CompletionQueue>(weak.lock());
    if (!queue || queue->setup().channel.get() != &channel) {
      continue;
    }
    has_armed_one = has_armed_one || queue->standing().is_armed;
    if (queue->holds_completions() && !channel.has_news()) {
      const Stack* const place = here();
      const Lock lock(*this);
      reporter_.report(Kind::missed_completion,
                       {{"waits at", place}, {"queue made at", made_at(queue.get())}},
                       [] { return "no event will come for those that are in the queue already"; });
    }
  }
  return has_armed_one;
}

// Another thread may be about to arm a queue, so only a process that has none is sure to wait in vain.
void Checker::check_for_arming(const CompletionChannel& channel) {
  std::vector<std::weak_ptr<provider::CompletionQueue>> queues;
  {
    const Lock lock(*this);
    for (const auto& [object, record] : completion_queues_) {
      queues.push_back(record.handle);
    }
  }
  const void* unarmed = nullptr;
  for (const auto& weak : queues) {
    const auto queue = std::static_pointer_cast<CompletionQueue>(weak.lock());
    if (queue && queue->setup().channel.get() == &channel) {
      if (queue->standing().is_armed) {
        return;
      }
      unarmed = queue.get();
    }
  }
  // A queue raises its event before it is seen to be disarmed, so the channel is asked last.
  if (unarmed == nullptr || channel.has_news()) {
    return;
  }
  if (count_threads("") - count_threads("verbena-device") != 1) {
    may_arm_elsewhere_ = true;
    return;
  }
  const Stack* const place = here();
  const Lock lock(*this);
  reporter_.report(Kind::nothing_armed, {{"waits at", place}, {"queue made at", made_at(unarmed)}}, [] {
    return "no queue of the channel is armed, and there is no other thread to arm one";
  });
}

void Checker::on(const happening::Waiting& waiting) {
  if (waiting.channel != nullptr) {
    const bool has_armed_one = check_for_missed_completions(*waiting.channel);
    if (!has_armed_one && waiting.is_endless && !may_arm_elsewhere_) {
      check_for_arming(*waiting.channel);
    }
  }
  if (polls_until_release != 0) {
    release_own_requests();
  }
}

}  // namespace verbena::software::check
