// What the program did to make a request fail, or to leave it without its memory.

#include "provider/software/instruments/check/checker.hpp"
#include "provider/software/memory/backing.hpp"

namespace verbena::software::check {
namespace {

/// A flush is not, and neither is a peer that has gone or broken the protocol.
bool is_mistake(CompletionStatus status) noexcept {
  constexpr CompletionStatus window_error{6};  // As `ibv_wc_status`.
  switch (status) {
    case CompletionStatus::local_length_error:
    case CompletionStatus::local_operation_error:
    case CompletionStatus::local_protection_error:
    case CompletionStatus::local_access_error:
    case CompletionStatus::remote_invalid_request:
    case CompletionStatus::remote_access_error:
    case CompletionStatus::remote_operation_error:
    case CompletionStatus::receiver_not_ready:
      return true;
    default:
      return status == window_error;
  }
}

bool has_lost_pages(const Engine& engine, const detail::Sge& element) noexcept {
  const Registration* const found =
      engine.keys().find(element.key, element.address, element.length, Access::none);
  return found != nullptr && found->backing != nullptr &&
         found->backing->has_lost({found->at(element.address), element.length});
}

}  // namespace

// Other calls are refused in correct programs too, which try what a device offers.
void Checker::on(const happening::Refused& refused) {
  if (const std::string_view call = refused.call;
      call.starts_with("ibv_post_") || call == "ibv_wr_complete") {
    const Stack* const place = here();
    const Lock lock(*this);
    reporter_.report(Kind::invalid_post, {{"posted at", place}},
                     [&] { return fmt::format("{}: {}", call, refused.why); });
  }
}

void Checker::on(const happening::Denied& denied) {
  const Lock lock(*this);
  pair_of(denied.engine.number()).denied = denied.range;
}

void Checker::on(const happening::StateChanged& change) {
  const Lock lock(*this);
  QueuePairRecord& pair = pair_of(change.engine.number());
  if (change.engine.verbs_state() == VerbsState::reset) {
    for (WorkList* list : {&pair.sends, &pair.own_receives.posted, &pair.received}) {
      retire_all(*list);
    }
    pair.reads = 0;
    pair.own_receives.miss.reset();
    pair.denied.reset();
    pair.failure.clear();
  }
  if (change.failure == nullptr || change.failure->is_injected) {
    return;
  }
  pair.failure = change.failure->error.cause();
  if (change.failure->cause == Failure::Cause::queue_overflow) {
    report_overrun(change.engine);
  } else if (change.failure->cause == Failure::Cause::refused_access ||
             (change.failure->cause == Failure::Cause::refused_request &&
              change.failure->error.code() != Errc::protocol_error)) {
    report_refused(change.engine, pair);
  }
}

void Checker::report_overrun(const Engine& engine) {
  const CompletionQueueRecord& queue = record_of(
      engine.send_completions().has_overflowed() ? engine.send_completions() : engine.receive_completions());
  reporter_.report(Kind::queue_overrun, {{"made at", queue.made_at}, {"queue pair at", made_at(&engine)}},
                   [&] {
                     return fmt::format("it holds {}, and queue pair {:#x} had one more completion for it",
                                        grouped(queue.capacity), engine.number());
                   });
}

void Checker::report_refused(const Engine& engine, const QueuePairRecord& pair) {
  if (pair.denied && report_if_gone(engine, *pair.denied, nullptr)) {
    return;
  }
  const Region* const region = pair.denied ? regions_.find(*pair.denied) : nullptr;
  reporter_.report(Kind::refused_request,
                   {{"registered at", region != nullptr ? region->registered_at : nullptr},
                    {"queue pair at", pair.made_at}},
                   [&] { return fmt::format("queue pair {:#x}: {}", pair.number, pair.failure); });
}

void Checker::report_failed(const Engine& engine, const QueuePairRecord& pair, const Work& work,
                            CompletionStatus status) {
  if (!is_mistake(status)) {
    return;
  }
  if (status == CompletionStatus::local_access_error && pair.denied) {
    report_refused(engine, pair);  // A write with immediate data, which fails the receive that it would use.
    return;
  }
  if (status == CompletionStatus::local_protection_error) {
    const auto is_gone = [&](const Work::Piece& piece) {
      return report_if_gone(engine, piece.element, &work);
    };
    if (report_if_freed(work, work.facts.freed) || std::ranges::any_of(work.pieces, is_gone)) {
      return;
    }
  }
  reporter_.report(Kind::failed_request,
                   {{"posted at", work.facts.posted_at}, {"registered at", registered_at(work)}}, [&] {
                     return fmt::format("{}: the {} ended in {}{}{}", work.name(),
                                        to_string(work.facts.opcode), to_string(status),
                                        pair.failure.empty() ? "" : ": ", pair.failure);
                   });
}

bool Checker::report_if_gone(const Engine& engine, const detail::Sge& element, const Work* work) {
  const Place user{"posted at", work != nullptr ? work->facts.posted_at : nullptr};
  const auto describe = [&](const char* fate) {
    return [&, fate] {
      return fmt::format("{}: key {:#x}, for {} bytes at {:#x}, {}",
                         work != nullptr
                             ? work->name()
                             : fmt::format("queue pair {:#x}, a request of its peer", engine.number()),
                         element.key, grouped(element.length), element.address, fate);
    };
  };
  const Region* const region = regions_.find(element);
  if (const Region* const gone = region == nullptr ? regions_.find_deregistered(element.key) : nullptr) {
    const bool was_in_use = work != nullptr && work->facts.posted < gone->deregistered;
    reporter_.report(
        was_in_use ? Kind::region_in_use : Kind::stale_registration,
        {user, {"deregistered at", gone->deregistered_at}, {"registered at", gone->registered_at}},
        describe("is of a region that has been deregistered"));
    return true;
  }
  if (region == nullptr || !has_lost_pages(engine, element)) {
    return false;
  }
  const std::optional<Unmappings::Call> call = unmappings_.find(region->locate(element));
  const bool was_in_use = work != nullptr && call && call->number >= work->facts.unmappings_before;
  reporter_.report(was_in_use ? Kind::memory_in_use : Kind::stale_registration,
                   {user,
                    {"released at", call ? stacks_.find(call->stack) : nullptr},
                    {"registered at", region->registered_at}},
                   describe("is for pages that the program has given up"));
  return true;
}

bool Checker::report_if_freed(const Work& work, AddressRange touched) {
  const AddressRange both = common_part(work.facts.freed, touched);
  if (both.size() != 0) {
    reporter_.report(Kind::memory_in_use,
                     {{"posted at", work.facts.posted_at},
                      {"released at", work.facts.freed_at},
                      {"registered at", registered_at(work)}},
                     [&] {
                       return fmt::format("{}: the block at {:#x} has been freed", work.name(),
                                          work.facts.freed.start);
                     });
  }
  return both.size() != 0;
}

}  // namespace verbena::software::check
