// The life of a request, and what may happen to its memory meanwhile.

#include <algorithm>
#include <stdexcept>

#include "provider/software/instruments/check/checker.hpp"
#include "provider/software/memory/shadow.hpp"

namespace verbena::software::check {
namespace {

using Stage = Work::Stage;

Work& work_at(const WorkList& sends, Position position) {
  const Position index = sends.size() != 0 ? position - sends.begin()[0]->facts.position : 0;
  if (index >= sends.size()) [[unlikely]] {
    throw std::logic_error("a request was posted unseen");
  }
  return *sends.begin()[index];
}

template <typename Request>
std::span<const detail::Sge> elements_of(const Request& request) noexcept {
  return {request.elements, static_cast<std::size_t>(request.element_count)};
}

}  // namespace

[[gnu::always_inline]] inline Work& Checker::add_work(WorkList& list, std::uint64_t id,
                                                      std::span<const detail::Sge> elements,
                                                      const Stack* place) {
  if (spare_work_.empty()) {
    spare_work_.push_back(&all_work_.emplace_back());
  }
  Work& work = *spare_work_.back();
  list.push(work);
  spare_work_.pop_back();
  work.facts = {.id = id, .posted_at = place, .posted = ++now_, .unmappings_before = unmappings_.count()};
  work.pieces.clear();
  for (const detail::Sge& element : elements) {
    if (element.length != 0) {
      work.pieces.push_back({element, regions_.locate(element)});
    }
  }
  return work;
}

[[gnu::always_inline]] inline void Checker::retire(Work& work) {
  work.snapshot.drop(copies_);
  if (work.facts.is_target) {
    forget_data(work);
    for (const Work::Piece& piece : std::span(work.pieces).first(hides_targets_ ? work.pieces.size() : 0)) {
      shadow::reveal(piece.memory);
    }
  }
  spare_work_.push_back(&work);
}

void Checker::retire_all(WorkList& list) {
  while (list.size() != 0) {
    retire(list.take(list.begin()));
  }
}

const Stack* Checker::registered_at(const Work& work) const {
  const Region* const region = work.pieces.empty() ? nullptr : regions_.find(work.pieces.front().element);
  return region != nullptr ? region->registered_at : nullptr;
}

void Checker::on(const happening::Posted& posted) {
  const Request& request = posted.request;
  const bool is_inline = request.is(SendFlags::inlined);
  const Stack* const place = here();
  const Lock lock(*this);
  QueuePairRecord& pair = pair_of(posted.engine.number());
  Work& work = add_work(pair.sends, request.id,
                        is_inline ? std::span<const detail::Sge>() : request.elements(), place);
  work.facts.queue_pair = pair.number;
  work.facts.position = posted.position;
  work.facts.opcode = traits(request.opcode()).completion;
  work.facts.is_signaled = request.is(SendFlags::signaled);
  work.facts.is_target = traits(request.opcode()).has_response();
  if (request.is(SendFlags::fenced)) {
    pair.latest_fence = now_;
    pair.reads_since_fence = 0;
  }

  note_use(pair, pair.send_share);
  if (pair.asked) {
    check_asked(pair, work, "max_send_wr", posted.engine.limits().sends - posted.engine.free_send_slots(),
                pair.asked->sends);
    check_asked(pair, work, "max_inline_data", is_inline ? request.length : 0, pair.asked->inline_bytes);
    check_asked(pair, work, "max_send_sge", work.pieces.size(), pair.asked->send_elements);
  }

  if (is_inline) {
    if (awaited_.is_empty()) {
      return;
    }
    for (const detail::Sge& element : elements_of(posted.given)) {
      work.pieces.push_back({element, AddressRange::of(inline_source(element), element.length)});
    }
    check_fence(pair, work, true);
    work.pieces.clear();  // The device has its copy.
    return;
  }
  if (work.facts.is_target) {
    work.facts.reads_with_it = pair.reads_since_fence = std::min(pair.reads_since_fence, pair.reads++) + 1;
    expect_data(awaited_, work);
  }
  // Programs often let atomics share one word, for results that they ignore.
  if (work.facts.is_target ? work.facts.opcode == Opcode::read
                           : awaited_.is_empty() || !check_fence(pair, work, false)) {
    work.snapshot.take(posted.engine, request, copies_);
  }
  if (!work.pieces.empty()) {
    hold(pair, work);
  }
}

Gate::Verdict Checker::admit(const Engine& engine, const Request& request, std::uint32_t position) noexcept
    try {
  if (has_given_up_.load(std::memory_order_relaxed)) {
    return {};
  }
  const Lock lock(*this);
  QueuePairRecord& pair = pair_of(engine.number());
  Work& work = work_at(pair.sends, position);
  if (work.facts.is_to_be_held && work.facts.posted > pair.released_until) {
    if (work.facts.held_until == Deadline()) {
      work.facts.held_until = Clock::now() + delays_.hold_of(*work.facts.posted_at);
    }
    // A thread that has just posted is not waiting, so it need not look at the clock. The timer's thread
    // will.
    if (polls_until_release == Delays::polls_of_a_wait || Clock::now() < work.facts.held_until) {
      return {.held_until = work.facts.held_until};
    }
    delays_.note_expiry(*work.facts.posted_at);
    pair.released_until = now_;
  }
  start(engine, request, pair, work);
  return {};
} catch (const std::exception& error) {
  give_up(error);
  return {};
}

// The memory is compared before the device touches it. Afterwards the peer may have answered, and the buffer
// be the program's again.
[[gnu::always_inline]] inline void Checker::start(const Engine& engine, const Request& request,
                                                  const QueuePairRecord& pair, Work& work) {
  work.facts.stage = Stage::started;
  if (work.facts.is_target) {
    check_read_depth(engine, pair, work);
  }
  if (work.facts.freed.size() == 0) {
    if (const std::uint32_t changed = work.snapshot.count_changes(engine, request); changed != 0)
        [[unlikely]] {
      report_change(work, request.length, changed);
    }
  } else if (!work.facts.is_target) {
    report_if_freed(work, work.facts.freed);
  }
  work.snapshot.drop(copies_);
}

void Checker::report_change(const Work& work, std::uint32_t length, std::uint32_t changed) {
  if (!work.facts.is_target || !may_have_been_filled(work)) {
    reporter_.report(
        {work.facts.is_target ? Kind::target_changed : Kind::source_changed, to_string(work.facts.opcode)},
        {{"posted at", work.facts.posted_at}, {"registered at", registered_at(work)}}, [&] {
          return fmt::format("{}: {} of {} bytes at {:#x} differ", work.name(),
                             changed != Snapshot::some ? grouped(changed) : "some", grouped(length),
                             work.pieces.front().memory.start);
        });
  }
}

void Checker::on(const happening::Finished& finished) {
  const Lock lock(*this);
  QueuePairRecord& pair = pair_of(finished.engine.number());
  Work& work = work_at(pair.sends, finished.position);
  const bool has_succeeded = finished.status == CompletionStatus::success;
  // What fails before it has passed this gate, as by an injected fault, is no mistake of the program's.
  const bool was_tried = work.facts.stage != Stage::held || finished.request.is(private_flags::local);
  work.facts.stage = work.facts.is_signaled || !has_succeeded ? Stage::reported : Stage::over;
  pair.reads -= work.facts.reads_with_it != 0 ? 1 : 0;
  if (!has_succeeded) [[unlikely]] {
    forget_data(work);
    if (was_tried) {
      report_failed(finished.engine, pair, work, finished.status);
    }
  } else if (work.facts.opcode == Opcode::read) {
    land(work, 0, finished.request.length);
  } else if (work.facts.is_target) {
    forget_data(work);
    report_if_freed(work, work.facts.freed);
  }
}

[[gnu::always_inline]] inline Work& Checker::add_receive(ReceiveQueueRecord& queue,
                                                         const detail::ReceiveWr& request,
                                                         const Stack* place) {
  Work& work = add_work(queue.posted, request.id, elements_of(request), place);
  expect_data(expected_, work);
  if (queue.miss) [[unlikely]] {
    report_late(*std::exchange(queue.miss, std::nullopt), work);
  }
  return work;
}

void Checker::on(const happening::ReceivePosted& posted) {
  const Stack* const place = here();
  const Lock lock(*this);
  QueuePairRecord& pair = pair_of(posted.engine.number());
  Work& work = add_receive(pair.own_receives, posted.request, place);
  work.facts.queue_pair = pair.number;
  note_use(pair, pair.receive_share);
  if (pair.asked) {
    check_asked(pair, work, "max_recv_wr", pair.own_receives.posted.size(), pair.asked->receives);
    check_asked(pair, work, "max_recv_sge", work.pieces.size(), pair.asked->receive_elements);
  }
}

void Checker::on(const happening::SharedReceivePosted& posted) {
  const Stack* const place = here();
  const Lock lock(*this);
  add_receive(shared_queues_[&posted.queue], posted.request, place);
}

void Checker::on(const happening::Received& received) {
  // The queue pairs of a shared queue finish their receives in any order, and ids may repeat.
  const auto is_it = [&](const Work* work) {
    const auto is_first = [&](const detail::Sge& element) {
      return element.address == work->pieces.front().element.address;
    };
    return work->facts.id == received.receive.id &&
           (work->pieces.empty() || std::ranges::any_of(received.receive.elements(), is_first));
  };
  const Lock lock(*this);
  QueuePairRecord& pair = pair_of(received.engine.number());
  WorkList& posted = pair.receives->posted;
  const auto found = std::ranges::find_if(posted, is_it);
  if (found == posted.end()) {
    return;
  }
  Work& work = posted.take(found);
  pair.received.push(work);
  work.facts.queue_pair = pair.number;
  work.facts.stage = Stage::reported;
  note_use(pair, pair.receive_share);
  if (received.status != CompletionStatus::success) [[unlikely]] {
    forget_data(work);
    report_failed(received.engine, pair, work, received.status);
  } else {
    // The receives of datagrams often share one place for their routing headers.
    constexpr std::uint32_t routing_header = 40;
    land(work, received.arrival.source_queue_pair != 0 ? routing_header : 0,
         received.arrival.opcode == Opcode::receive ? received.arrival.length : 0);
  }
}

[[gnu::always_inline]] inline Checker::Pause Checker::retire_polled(const WorkCompletion& completion,
                                                                    bool may_pause) {
  const std::uint32_t number = completion.queue_pair_number();
  if ((latest_pair_ == nullptr || latest_pair_->number != number) && !pairs_.contains(number)) {
    return {};
  }
  const bool is_receive = completion.opcode() >= Opcode::receive;
  WorkList& list = is_receive ? pair_of(number).received : pair_of(number).sends;
  const auto found = std::ranges::find_if(list, [&](const Work* work) {
    return work->facts.stage == Stage::reported && work->facts.id == completion.id();
  });
  if (found == list.end()) {
    return {};
  }
  if (!is_receive) {
    for (auto left = found - list.begin() + 1; left != 0; --left) {
      retire(list.take(list.begin()));
    }
  } else if (const Deadline end = may_pause ? end_of_pause(**found) : Deadline(); end != Deadline()) {
    return {.place = (*found)->facts.posted_at, .end = end};
  } else {
    retire(list.take(found));
  }
  return {};
}

void Checker::on(const happening::Polled& polled) {
  if (polled.completions.empty() && polls_until_release != 0 && --polls_until_release == 0) {
    release_own_requests();
  }
  // It pauses at most once.
  Pause due;
  for (auto next = polled.completions.begin(); next != polled.completions.end();) {
    const bool has_paused = due.place != nullptr;
    if (has_paused) {
      pause(polled.queue, *due.place, due.end);
    }
    const Lock lock(*this);
    while (next != polled.completions.end() && (due = retire_polled(*next, !has_paused)).place == nullptr) {
      ++next;
    }
  }
}

}  // namespace verbena::software::check
