// The life of a request, and what may happen to its memory meanwhile.

#include <algorithm>

#include "provider/software/instruments/check/checker.hpp"
#include "provider/software/memory/shadow.hpp"

namespace verbena::software::check {
namespace {

using Stage = Work::Stage;

Work& work_at(const WorkList& sends, Position position) {
  return *sends.at(position - sends.at(0)->facts.position);
}

template <typename Request>
std::span<const detail::Sge> elements_of(const Request& request) noexcept {
  return {request.elements, static_cast<std::size_t>(request.element_count)};
}

void remove_entries(RangeIndex<Work>& index, std::vector<RangeIndex<Work>::Handle>& entries) {
  for (const auto entry : entries) {
    index.remove(entry);
  }
  entries.clear();
}

}  // namespace

Work& Checker::add_work(WorkList& list, std::uint64_t id, std::span<const detail::Sge> elements,
                        const Stack* place) {
  if (spare_work_.empty()) {
    spare_work_.push_back(std::make_unique<Work>());
  }
  Work& work = *list.emplace_back(std::move(spare_work_.back()));
  spare_work_.pop_back();
  work.facts = {.id = id, .posted_at = place, .posted = ++now_, .unmappings_before = unmappings_.count()};
  work.pieces.clear();
  for (const detail::Sge& element : elements) {
    if (element.length != 0) {
      const Region* const region = regions_.find(element);
      work.pieces.push_back({element, region != nullptr ? region->locate(element) : AddressRange()});
    }
  }
  return work;
}

void Checker::retire(WorkList& list, const WorkList::iterator& work) {
  Work& done = **work;
  done.source.drop(snapshot_budget_);
  remove_entries(awaited_, done.awaited);
  remove_entries(landed_, done.landed);
  if (done.facts.is_target) {
    for (const Work::Piece& piece : done.pieces) {
      shadow::reveal(piece.memory);
    }
  }
  spare_work_.push_back(std::move(*work));
  if (work == list.begin()) {
    list.pop_front();
  } else {
    list.erase(work);
  }
}

void Checker::retire_all(WorkList& list) {
  while (!list.empty()) {
    retire(list, list.begin());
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
  pair.latest_fence = request.is(SendFlags::fenced) ? now_ : pair.latest_fence;

  count_share(pair, pair.send_share);
  if (pair.asked) {
    check_asked(pair, work, "max_send_wr", posted.engine.limits().sends - posted.engine.free_send_slots(),
                pair.asked->sends);
    check_asked(pair, work, "max_inline_data", is_inline ? request.length : 0, pair.asked->inline_bytes);
    check_asked(pair, work, "max_send_sge", work.pieces.size(), pair.asked->send_elements);
  }

  if (is_inline) {
    for (const detail::Sge& element : elements_of(posted.given)) {
      work.pieces.push_back({element, AddressRange::of(inline_source(element), element.length)});
    }
    check_fence(pair, work, true);
    work.pieces.clear();  // The device has its copy.
    return;
  }
  if (work.facts.is_target) {
    for (const Work::Piece& piece : work.pieces) {
      if (piece.memory.size() != 0) {
        work.awaited.push_back(awaited_.add(piece.memory, work));
        shadow::hide(piece.memory);
      }
    }
  } else if (!check_fence(pair, work, false)) {
    work.source.take(posted.engine, request, snapshot_budget_);
  }
  if (!work.pieces.empty()) {
    hold(pair, work);
  }
}

bool Checker::check_fence(const QueuePairRecord& pair, const Work& work, bool is_inline) {
  bool is_awaited = false;
  const auto is_unordered = [&](const Work& read) {
    is_awaited = true;
    // Another queue pair's read that has started may have landed, and the program have seen that.
    return read.facts.queue_pair == pair.number ? is_inline || read.facts.posted >= pair.latest_fence
                                                : read.facts.stage == Stage::held;
  };
  for (const Work::Piece& piece : work.pieces) {
    if (const auto* const found =
            piece.memory.size() != 0 ? awaited_.find(piece.memory, is_unordered) : nullptr) {
      const Work& read = *found->owner;
      reporter_.report(Kind::missing_fence,
                       {{"posted at", work.facts.posted_at}, {"read posted at", read.facts.posted_at}}, [&] {
                         const AddressRange both = common_part(piece.memory, found->range);
                         return fmt::format("{}: {} bytes at {:#x} are yet to be written by {}", work.name(),
                                            grouped(both.size()), both.start, read.name());
                       });
      break;
    }
  }
  return is_awaited;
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
      work.facts.held_until = Clock::now() + delays_.of(*work.facts.posted_at);
    }
    // A thread that has just posted is not waiting, so it need not look at the clock. The timer's thread
    // will.
    if (polls_until_release == Delays::polls_of_a_wait || Clock::now() < work.facts.held_until) {
      return {.held_until = work.facts.held_until};
    }
    delays_.note_expiry(*work.facts.posted_at);
    pair.released_until = now_;
  }
  start(engine, request, work);
  return {};
} catch (const std::exception& error) {
  give_up(error);
  return {};
}

// The source is compared before the device reads it. Afterwards the peer may have answered, and the buffer be
// the program's again.
void Checker::start(const Engine& engine, const Request& request, Work& work) {
  work.facts.stage = Stage::started;
  if (work.facts.is_target || work.pieces.empty() || report_if_freed(work, work.facts.freed)) {
    return;
  }
  if (const auto change = work.source.compare(engine, request)) {
    reporter_.report(Kind::source_changed,
                     {{"posted at", work.facts.posted_at}, {"registered at", registered_at(work)}}, [&] {
                       return fmt::format("{}: {} of {} bytes at {:#x} differ", work.name(),
                                          change->bytes != 0 ? grouped(change->bytes) : "some",
                                          grouped(request.length), work.pieces.front().memory.start);
                     });
  }
  work.source.drop(snapshot_budget_);
}

void Checker::on(const happening::Finished& finished) {
  const Lock lock(*this);
  const QueuePairRecord& pair = pair_of(finished.engine.number());
  Work& work = work_at(pair.sends, finished.position);
  const bool has_succeeded = finished.status == CompletionStatus::success;
  // What fails before it has passed this gate, as by an injected fault, is no mistake of the program's.
  const bool was_tried = work.facts.stage != Stage::held || finished.request.is(private_flags::local);
  work.facts.stage = work.facts.is_signaled || !has_succeeded ? Stage::reported : Stage::over;
  remove_entries(awaited_, work.awaited);
  if (!has_succeeded) {
    if (was_tried) {
      report_failed(finished.engine, pair, work, finished.status);
    }
  } else if (work.facts.opcode == Opcode::read) {
    land(work, 0, finished.request.length);
  } else if (work.facts.is_target) {
    // Programs often let atomics share one word, for results that they ignore.
    report_if_freed(work, work.facts.freed);
  }
}

void Checker::land(Work& work, std::uint32_t skipped, std::uint32_t length) {
  const auto is_another = [&](const Work& other) { return &other != &work; };
  bool is_reported = false;
  for (const Work::Piece& piece : work.pieces) {
    const std::uint32_t end = std::min(length, piece.element.length);
    const std::uint32_t start = std::min(skipped, end);
    length -= end;
    skipped -= start;
    if (start == end || piece.memory.size() == 0) {
      continue;
    }
    const AddressRange filled{.start = piece.memory.start + start, .end = piece.memory.start + end};
    is_reported = is_reported || report_if_freed(work, filled);
    if (const auto* const found = is_reported ? nullptr : landed_.find(filled, is_another)) {
      const Work& earlier = *found->owner;
      is_reported = true;
      reporter_.report(Kind::overlapping_targets,
                       {{"posted at", work.facts.posted_at}, {"earlier one at", earlier.facts.posted_at}},
                       [&] {
                         const AddressRange both = common_part(filled, found->range);
                         return fmt::format("{}: {} bytes at {:#x} held the data of {}", work.name(),
                                            grouped(both.size()), both.start, earlier.name());
                       });
    }
    work.landed.push_back(landed_.add(filled, work));
  }
}

Work& Checker::add_receive(ReceiveQueueRecord& queue, const detail::ReceiveWr& request, const Stack* place) {
  Work& work = add_work(queue.posted, request.id, elements_of(request), place);
  for (const Work::Piece& piece : work.pieces) {
    shadow::hide(piece.memory);
  }
  report_if_late(queue, work);
  return work;
}

void Checker::on(const happening::ReceivePosted& posted) {
  const Stack* const place = here();
  const Lock lock(*this);
  QueuePairRecord& pair = pair_of(posted.engine.number());
  Work& work = add_receive(pair.own_receives, posted.request, place);
  work.facts.queue_pair = pair.number;
  count_share(pair, pair.receive_share);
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
  const auto is_it = [&](const std::unique_ptr<Work>& work) {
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
  Work& work = *pair.received.emplace_back(std::move(*found));
  if (found == posted.begin()) {
    posted.pop_front();
  } else {
    posted.erase(found);
  }
  work.facts.queue_pair = pair.number;
  work.facts.stage = Stage::reported;
  count_share(pair, pair.receive_share);
  if (received.status != CompletionStatus::success) {
    report_failed(received.engine, pair, work, received.status);
  } else if (received.arrival.opcode == Opcode::receive) {
    // The receives of datagrams often share one place for their routing headers.
    constexpr std::uint32_t routing_header = 40;
    land(work, received.arrival.source_queue_pair != 0 ? routing_header : 0, received.arrival.length);
  }
}

void Checker::retire_polled(const WorkCompletion& completion) {
  const auto pair = pairs_.find(completion.queue_pair_number());
  if (pair == pairs_.end()) {
    return;
  }
  const bool is_receive = completion.opcode() >= Opcode::receive;
  WorkList& list = is_receive ? pair->second.received : pair->second.sends;
  const auto found = std::ranges::find_if(list, [&](const std::unique_ptr<Work>& work) {
    return work->facts.stage == Stage::reported && work->facts.id == completion.id();
  });
  if (found == list.end()) {
    return;
  }
  if (is_receive) {
    retire(list, found);
    return;
  }
  for (auto left = found - list.begin() + 1; left != 0; --left) {
    retire(list, list.begin());
  }
}

void Checker::on(const happening::Polled& polled) {
  if (!polled.completions.empty()) {
    const Lock lock(*this);
    for (const WorkCompletion& completion : polled.completions) {
      retire_polled(completion);
    }
  } else if (polls_until_release != 0 && --polls_until_release == 0) {
    release_own_requests();
  }
}

}  // namespace verbena::software::check
