#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "provider/software/memory/key_table.hpp"
#include "provider/software/queue_pair/local_request.hpp"
#include "provider/software/queue_pair/packet_counts.hpp"
#include "provider/software/queue_pair/schedule.hpp"
#include "provider/software/queue_pair/service.hpp"
#include "provider/software/queue_pair/terms.hpp"
#include "provider/software/queues/arrival.hpp"
#include "provider/software/queues/completion_queue.hpp"
#include "provider/software/queues/shared_receive_queue.hpp"
#include "provider/software/seams.hpp"

namespace verbena::software {

/// For a link whose peer reads this side's memory by itself, and so must be stopped before a flush gives that
/// memory back to the application.
class FlushGuard {
 public:
  virtual void before_flush() noexcept = 0;
  /// Engine::direct_access() has changed.
  virtual void on_access_changed() noexcept = 0;

 protected:
  FlushGuard() = default;
  FlushGuard(const FlushGuard&) = default;
  FlushGuard& operator=(const FlushGuard&) = default;
  ~FlushGuard() = default;
};

/// The verbs semantics of one queue pair: what may be posted, what runs next, what is reported, and what
/// happens after a failure. A link only moves the bytes.
///
/// The queue pair's setup keeps the domain and the queues alive. Everything here runs under the queue pair's
/// lock. Any call from a link may fail the queue pair, which flushes both queues; the calls stay harmless
/// after that, but a Request or Receive from before is stale, and its memory is the application's again. So a
/// link checks is_ready() before it touches one that it has kept.
class Engine {
 public:
  Engine(const provider::QueuePairSetup& setup, std::uint32_t number, Service service);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  /// The one call that needs no lock.
  [[nodiscard]] QueuePairState state() const noexcept { return state_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool is_ready() const noexcept { return state() == QueuePairState::ready; }
  [[nodiscard]] VerbsState verbs_state() const noexcept;
  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  [[nodiscard]] const KeyTable& keys() const noexcept { return *keys_; }
  /// Those of its receives, which may be of a shared queue in another domain.
  [[nodiscard]] const KeyTable& receive_keys() const noexcept { return *receive_keys_; }
  [[nodiscard]] bool is_reliable() const noexcept { return service_.is_reliable; }
  /// Whether a request completes only once the peer has it, which is so on RC alone.
  [[nodiscard]] bool is_acknowledged() const noexcept { return is_reliable() && !service_.is_datagram; }
  [[nodiscard]] const QueuePairLimits& limits() const noexcept { return limits_; }
  [[nodiscard]] const SendTerms& terms() const noexcept { return terms_; }
  [[nodiscard]] const std::string& peer_name() const noexcept { return peer_; }
  [[nodiscard]] const Peer& peer() const noexcept { return named_peer_; }
  /// Whether an injected partition lets nothing pass. An unreliable queue pair then loses what comes and
  /// goes.
  [[nodiscard]] bool is_cut_off() const noexcept { return is_cut_off_; }

  [[nodiscard]] const PacketCounts& packets() const noexcept { return packets_; }
  [[nodiscard]] std::uint32_t packets_sent() const noexcept { return packets_.sent(counters_.sends_posted); }
  /// The path of terms(), with the PSNs that come next.
  [[nodiscard]] PathTerms current_path() const noexcept;

  // The peer's requests, for a link.

  /// What the peer has been set to. A new link starts with no word of that.
  void set_peer_path(const PathTerms& path) noexcept;
  [[nodiscard]] const PathTerms& peer_path() const noexcept { return peer_path_; }
  /// What the peer may do through this queue pair, whatever a key grants.
  [[nodiscard]] Access remote_access() const noexcept { return remote_access_; }
  /// What of that the peer may do by itself, with nobody here to see or judge it.
  [[nodiscard]] const Access& direct_access() const noexcept { return direct_access_; }
  /// Whether it takes such a request, whatever its key. If not, that is an invalid request.
  [[nodiscard]] bool takes(Access needed, std::uint64_t length) noexcept {
    return (length < unchecked_lengths_ && has(remote_access_, needed)) || takes_slowly(needed, length);
  }
  [[nodiscard]] std::string explain_terms(Access needed, std::uint64_t length) const;
  /// Whether takes() depends on remote_access() alone, so that a request need not come here to be judged.
  [[nodiscard]] bool takes_any_length() const noexcept {
    return unchecked_lengths_ > provider::max_message_size;
  }
  /// The region or window that a key opens to the peer, or null. A window is valid until the next look-up.
  [[nodiscard]] const Registration* find_remote_key(std::uint32_t key) const noexcept {
    const Registration* const region = keys_->find(key);
    return region != nullptr && region->length != 0 ? region : open_window(key);
  }
  /// Null unless the peer may use that range in that way.
  [[nodiscard]] const Registration* find_target(std::uint32_t key, std::uint64_t address,
                                                std::uint64_t length, Access needed) const noexcept {
    const Registration* const found = has(remote_access_, needed) ? find_remote_key(key) : nullptr;
    return found != nullptr && found->grants(needed, address, length) ? found : nullptr;
  }
  [[nodiscard]] std::string explain_target(std::uint32_t key, std::uint64_t address, std::uint64_t length,
                                           Access needed) const;
  /// An unreliable queue pair does this where another would fail. Until complete_receive(), a message that
  /// `uses_receive` then gets one that keeps nothing, and the real one stays posted.
  void drop_message(std::string_view why, bool uses_receive) noexcept;
  [[nodiscard]] bool is_dropping_message() const noexcept { return is_dropping_; }

  // The send queue, for a link. Requests from done() to sent() are on their way, and those up to posted()
  // wait.

  [[nodiscard]] Position done() const noexcept { return sends_.done; }
  [[nodiscard]] Position sent() const noexcept { return sends_.sent; }
  [[nodiscard]] Position posted() const noexcept { return sends_.posted; }
  [[nodiscard]] const Request& request(Position position) const noexcept { return sends_.at(position); }
  /// How many positions have gone to local requests. They run only while nothing is on its way.
  [[nodiscard]] std::uint32_t local_requests_run() const noexcept { return local_requests_run_; }
  /// Whether a request that is not done is signaled.
  [[nodiscard]] bool owes_completion() const noexcept { return signaled_outstanding_ != 0; }

  /// The request at sent(), if it may start. Null if there is none, or if it must wait for earlier ones:
  /// because of a fence, the read depth, or a bad local key, with which it fails once it is the oldest. So
  /// call this again after completing anything.
  ///
  /// `finds_receive()` says whether a message that leaves now is sure not to wait for a receive.
  template <typename FindsReceive = std::false_type>
  const Request* next_request(FindsReceive finds_receive = {}) noexcept {
    if (sends_.sent == sends_.posted) {
      return nullptr;
    }
    const Request& next = sends_.at(sends_.sent);
    const bool simple = next.is(SendFlags::inlined) && !next.is(SendFlags::fenced) && direct_slots_ != 0;
    if (simple || (schedule_ ? may_start_on_schedule(finds_receive()) : may_start(next))) {
      return &next;
    }
    return is_next_lost_ ? skip_lost_requests() : nullptr;
  }
  /// Moves past the request that next_request() gave.
  void mark_sent(const Request& request) noexcept {
    tell(happening::Sent{*this, request, sends_.sent});
    responses_outstanding_ += traits(request.opcode()).has_response() ? 1U : 0U;
    move_past(request);
  }
  /// The latest request that was sent has succeeded already, though earlier ones have not.
  void mark_ahead() noexcept { sends_.mark_ahead(sends_.sent - 1); }
  /// Reports success for every request before `end`, which is at most sent(). Local requests that are next
  /// then run, and move sent() on.
  void complete_until(Position end) noexcept {
    overtaken_ ? report_around_overtaken(end) : report_until(end);
    if (!local_requests_.empty()) [[unlikely]] {
      run_local_requests();
    }
  }
  /// complete_until(sent()) for a thread that polls, if only the latest request is to be reported, and
  /// `array` can take that. Returns whether it did. The caller ensures that all have been sent, and that none
  /// of them gets a response or changes a window.
  [[gnu::always_inline]] bool complete_all_into(PollArray& array) noexcept {
    const Request& latest = sends_.at(sends_.sent - 1);
    if (signaled_outstanding_ != 1 || !latest.is(SendFlags::signaled) ||
        !array.takes_next_of(direct_send_completions_)) {
      return false;
    }
    signaled_outstanding_ = 0;
    sends_.released.store(sends_.done = sends_.sent, std::memory_order_relaxed);
    completion_of(latest.id, traits(latest.opcode()).completion, latest.length, CompletionStatus::success)
        .write_to(array.completions[array.count++]);
    return true;
  }
  /// Fails the queue pair. The request at `position` gets `status`, and all others that are not done are
  /// flushed.
  void fail_request(Position position, CompletionStatus status, std::string_view cause = {}) noexcept;
  /// A request of the peer's that uses no receive has been carried out.
  void count_served(std::uint32_t length) noexcept { count_served(1, packets_.in(length)); }
  void count_served(std::uint64_t requests, std::uint32_t packets) noexcept {
    counters_.requests_served += requests;
    packets_.add_received(packets);
  }
  void count_receiver_not_ready(std::uint64_t sends) noexcept { counters_.receiver_not_ready += sends; }

  /// Calls `visit(bytes, registration)` for each contiguous piece of a range of a send's or write's data.
  /// Returns false if that does, or if the memory has been deregistered.
  template <typename Visit>
  bool for_each_source(const Request& request, std::uint32_t offset, std::uint32_t length,
                       Visit&& visit) const {
    static constinit Registration of_inline_data;
    return request.is(SendFlags::inlined)
               ? visit(std::span(request.inline_data() + offset, length), std::as_const(of_inline_data))
               : keys_->for_each_piece(request.elements(), offset, length, Access::none, visit);
  }

  /// Copies a range of a send's or write's data out. Returns false if the memory has gone.
  [[gnu::noinline]] bool gather(const Request& request, std::uint32_t offset,
                                std::span<std::byte> to) const noexcept {
    return for_each_source(
        request, offset, static_cast<std::uint32_t>(to.size()),
        [next = to.data()](std::span<const std::byte> piece, const Registration& source) mutable {
          return source.copy_out(std::exchange(next, next + piece.size()), piece);
        });
  }

  /// gather() for the target of a write, as copy_in_order(). `to` is not empty.
  bool gather_in_order(const Request& request, std::uint32_t offset, std::span<std::byte> to) const noexcept {
    std::array<std::byte, base::word_size> word{};  // It may come from several elements.
    const std::size_t last = base::last_word_size(to.data(), to.size());
    const auto body = static_cast<std::uint32_t>(to.size() - last);
    const bool found = gather(request, offset, to.first(body)) &&
                       gather(request, offset + body, std::span(word).first(last));
    if (found) {
      base::release_last_word(to.data() + body, word.data(), last);
    }
    return found;
  }
  /// Copies into the elements of a read or atomic. Returns false if they may not be written.
  template <Source source = Source::anywhere>
  [[nodiscard]] bool scatter(std::span<const detail::Sge> elements, std::uint32_t offset,
                             std::span<const std::byte> from) const noexcept {
    return scatter<source>(*keys_, elements, offset, from);
  }
  /// The same for a receive.
  template <Source source = Source::anywhere>
  [[nodiscard]] bool scatter(const Receive& receive, std::uint32_t offset,
                             std::span<const std::byte> from) const noexcept {
    return scatter<source>(*receive_keys_, receive.elements(), offset, from);
  }

  // The receive queue, for a link.

  /// Whether receives_posted() says nothing of the next message's fate.
  [[nodiscard]] bool claims_one_by_one() const noexcept { return claims_one_by_one_; }
  /// How many receives the link has had the use of, from the queue pair's own queue.
  [[nodiscard]] Position receives_posted() const noexcept { return receives_.posted - first_receive_; }
  /// The receive for the next message: the same one until it is completed or failed. If there is none,
  /// Link::on_receives_posted() follows when there may be.
  const Receive* claim_receive() noexcept {
    if (claims_one_by_one_) [[unlikely]] {
      return claim_receive_slowly();
    }
    return receives_.available() != 0 ? &receives_.front() : nullptr;
  }
  /// Reports the claimed receive.
  [[gnu::always_inline]] void complete_receive(const Arrival& arrival) noexcept {
    packets_.add_received(packets_.in(arrival.length));
    if ((is_dropping_ || arrival.invalidates) && !prepare_to_report(arrival)) [[unlikely]] {
      return;
    }
    counters_.bytes_received += arrival.length;
    if (is_ready() && !report_receive(CompletionStatus::success, arrival)) [[unlikely]] {
      fail_for_overflow();
    }
  }
  /// Fails the queue pair. The claimed receive gets `status`, and all else is flushed.
  void fail_receive(CompletionStatus status, std::string_view cause = {}) noexcept;

  /// Fails the queue pair for something that no request of its own is to blame for, and flushes it.
  void fail(Failure::Cause cause, const Error& error) noexcept;

  /// Whether the device's seams are in use.
  [[nodiscard]] bool is_observed() const noexcept { return seams_ != nullptr; }
  template <typename What>
  [[gnu::always_inline]] void tell(const What& what) const noexcept {
    if (seams_ != nullptr) [[unlikely]] {
      seams_->tell(what);
    }
  }

  /// May be null.
  void set_flush_guard(FlushGuard* guard) noexcept { flush_guard_ = guard; }

  // For the queue pair.

  PostResult post_sends(const detail::SendWr* chain) noexcept;
  /// `flags` are the public ones. It throws if memory has run out.
  Errc post_local(std::uint64_t id, SendFlags flags, LocalRequest request);
  PostResult post_receives(const detail::ReceiveWr* chain) noexcept;
  /// post_receives(), if ReceiveQueue::push_one() takes the chain. Returns whether it did.
  bool post_one_receive(const detail::ReceiveWr* chain) noexcept {
    const bool is_posted = is_ready() && seams_ == nullptr && receives_.push_one(chain);
    counters_.receives_posted += is_posted ? 1 : 0;
    return is_posted;
  }
  void listen_to_shared_receives(std::weak_ptr<SharedReceiveQueue::Listener> listener);
  void set_terms(const SendTerms& terms) noexcept;
  void set_remote_access(Access access) noexcept;
  void name_peer(const Peer& peer) noexcept { named_peer_ = peer; }
  void set_cut_off(bool is_cut_off) noexcept;
  /// fail(), for a request that the peer has only pretended to send.
  void fail_as_injected(Failure::Cause cause, const Error& error) noexcept;
  void start() noexcept;
  void stand_down() noexcept;
  /// Reports success for every request, sent or not.
  void drop_sends() noexcept;
  /// A new link starts with the oldest receive, and the oldest request that has not been sent.
  void prepare_for_link(std::string peer_name) noexcept;
  /// Whether its oldest request was in flight on an earlier link. No link can send that again, so it waits
  /// with those behind it until it is failed. The peer's requests are served meanwhile.
  [[nodiscard]] bool is_stranded() const noexcept { return is_stranded_; }
  /// The connection is over. If that is an error, the oldest request fails as one does whose peer is silent.
  void end(const std::optional<Error>& error) noexcept;
  void close() noexcept;
  /// Forgets every request and completion, and the failure. It then takes no posts.
  void reset() noexcept;
  void admit(Posts posts) noexcept;
  /// Follows the device's seams as they are now. `resume_at` is to release what is due and have the link
  /// transmit, at that time or sooner.
  void use_seams(const Seams& seams, std::function<void(Deadline)> resume_at) noexcept;
  /// For an engine whose seams are in use, before its first post.
  void follow(std::unique_ptr<Schedule> schedule) noexcept { schedule_ = std::move(schedule); }
  enum class Release : std::uint8_t { due, all };
  /// Puts completions that the schedule has held into their queues.
  void release_completions(Release which) noexcept;
  void trim() noexcept;

  [[nodiscard]] const std::optional<Error>& error() const noexcept { return error_; }
  [[nodiscard]] QueuePairCounters counters() const noexcept;
  [[nodiscard]] std::uint64_t requests_served() const noexcept { return counters_.requests_served; }
  /// A count that grows with the requests in both directions.
  [[nodiscard]] std::uint64_t traffic() const noexcept {
    return counters_.sends_posted + counters_.receives_posted + counters_.requests_served;
  }
  [[nodiscard]] std::uint32_t free_send_slots() const noexcept { return limits_.sends - sends_.in_use(); }
  [[nodiscard]] CompletionQueue& send_completions() const noexcept { return *send_completions_; }
  [[nodiscard]] CompletionQueue& receive_completions() const noexcept { return *receive_completions_; }
  [[nodiscard]] std::uint32_t receives_available() const noexcept { return receives_.available(); }
  /// Null if it has a receive queue of its own.
  [[nodiscard]] SharedReceiveQueue* shared_receives() const noexcept { return shared_; }

 private:
  friend class ReceiveRun;
  friend class SendRun;

  /// A read that has changed places with the request behind it.
  struct Overtaken {
    Position position;  // Where it was posted.
    Clock::duration lag;
    Deadline start;  // Set once the other has left.
  };

  [[nodiscard]] bool may_issue(detail::SendOpcode opcode) const noexcept {
    return !traits(opcode).has_response() || terms_.initiator_depth > 0;
  }
  void move_past(const Request& request) noexcept {
    packets_.note_started(request.length);
    ++sends_.sent;
  }
  template <Source source>
  static bool scatter(const KeyTable& keys, std::span<const detail::Sge> elements, std::uint32_t offset,
                      std::span<const std::byte> from) noexcept {
    return keys.for_each_piece(
        elements, offset, from.size(), Access::local_write,
        [next = from.data()](std::span<std::byte> piece, const Registration& target) mutable {
          return target.copy_in<source>(piece, std::exchange(next, next + piece.size()));
        });
  }

  // engine_path.cpp
  [[nodiscard]] bool agrees_on_psn() const noexcept;
  [[nodiscard]] std::uint32_t longest_inbound() const noexcept;
  /// Works out what the data path looks at.
  void apply_terms() noexcept;
  [[gnu::cold]] bool takes_slowly(Access needed, std::uint64_t length) noexcept;
  [[gnu::cold]] void wait_for_psn() noexcept;
  [[nodiscard]] const Registration* open_window(std::uint32_t key) const noexcept;
  bool prepare_to_report(const Arrival& arrival) noexcept;

  // engine_gate.cpp
  [[gnu::cold]] bool passes_gate(const Request& request) noexcept;
  [[gnu::cold]] const Request* skip_lost_requests() noexcept;
  void let_begun_request_through() noexcept;

  // engine_local.cpp
  [[gnu::cold]] void run_local_requests() noexcept;
  bool carry_out(const LocalRequest& request) noexcept;

  // engine_schedule.cpp
  /// If `time` has not come, the link is resumed then.
  bool has_come(Deadline time) noexcept;
  [[gnu::cold]] bool may_start_on_schedule(bool finds_receive) noexcept;
  void let_next_overtake(Clock::duration lag, bool finds_receive) noexcept;
  [[gnu::cold]] void report_around_overtaken(Position end) noexcept;
  void restore_order() noexcept;
  /// Returns where the request that has failed is afterwards.
  Position restore_order(Position failed, CompletionStatus status) noexcept;
  [[gnu::cold]] bool push_observed(CompletionQueue& queue, const Completion& completion) noexcept;
  bool push_held(Deadline now) noexcept;

  // engine.cpp
  [[nodiscard]] Errc check_state_for_sends() const noexcept;
  void push_send(const detail::SendWr& source, std::uint32_t length, std::uint32_t flags) noexcept;
  void report_until(Position end) noexcept;
  void fail_request(Position position, CompletionStatus status, const Error& error) noexcept;
  void retire_completions(bool entries_stay) noexcept;
  [[gnu::always_inline]] bool push(CompletionQueue& queue, const Completion& completion) noexcept {
    return seams_ == nullptr ? queue.push(completion) : push_observed(queue, completion);
  }
  bool may_start(const Request& request) noexcept;
  const Receive* claim_shared_receive() noexcept;
  const Receive* claim_receive_slowly() noexcept;
  void count_posted(std::uint32_t requests, std::uint64_t bytes) noexcept {
    counters_.sends_posted += requests;
    counters_.bytes_sent += bytes;
  }
  bool report_send(CompletionStatus status) noexcept;
  /// Reports the request before done().
  [[gnu::always_inline]] bool report_done(std::uint64_t id, Opcode opcode, std::uint32_t length,
                                          CompletionStatus status) noexcept {
    return push(*send_completions_, completion_of(id, opcode, length, status));
  }
  [[gnu::always_inline]] Completion completion_of(std::uint64_t id, Opcode opcode, std::uint32_t length,
                                                  CompletionStatus status) noexcept {
    return {.id = id,
            .released = &sends_.released,
            .position = sends_.done,
            .length = length,
            .immediate = 0,
            .queue_pair_number = number_,
            .status = static_cast<std::uint8_t>(status),
            .opcode = static_cast<std::uint8_t>(opcode),
            .flags = 0,
            .solicited = false,
            .order = Completion::Order::open,
            .service_level = 0,
            .source_lid = 0,
            .source_queue_pair = 0};
  }
  [[gnu::always_inline]] bool report_receive(CompletionStatus status, const Arrival& arrival) noexcept {
    const bool shared = shared_ != nullptr;
    const Receive& receive = shared ? *std::exchange(shared_claim_, nullptr) : receives_.front();
    const std::uint64_t id = receive.id;
    tell(happening::Received{*this, receive, arrival, status});
    receives_.taken += shared ? 0 : 1;
    return push(*receive_completions_,
                completion_of(id, status, arrival, shared ? nullptr : &receives_.released));
  }
  [[gnu::always_inline]] Completion completion_of(std::uint64_t id, CompletionStatus status,
                                                  const Arrival& arrival,
                                                  std::atomic<Position>* released) const noexcept {
    return {.id = id,
            .released = released,
            .position = receives_.taken,
            .length = arrival.length,
            .immediate = arrival.immediate,
            .queue_pair_number = number_,
            .status = static_cast<std::uint8_t>(status),
            .opcode = static_cast<std::uint8_t>(arrival.opcode),
            .flags = arrival.flags(),
            .solicited = arrival.solicited,
            .order = Completion::Order::open,
            .service_level = arrival.service_level,
            .source_lid = arrival.source_lid,
            .source_queue_pair = arrival.source_queue_pair};
  }
  [[gnu::cold]] void fail_for_overflow() noexcept;
  template <typename MakeError>
  void enter_error_state(Failure::Cause cause, MakeError make_error) noexcept;
  [[gnu::noinline]] void flush() noexcept;

  std::atomic<QueuePairState> state_ = QueuePairState::connecting;
  SendTerms terms_;
  std::uint32_t forced_flags_;
  std::uint32_t number_;
  Position first_receive_ = 0;
  std::uint32_t responses_outstanding_ = 0;
  std::uint32_t signaled_outstanding_ = 0;
  QueuePairLimits limits_;
  // What the shortcuts see. They get none while sends are not admitted or cannot succeed, or an instrument is
  // to see each request.
  std::uint32_t direct_slots_ = limits_.sends;
  std::uint32_t unchecked_lengths_ = provider::max_message_size + 1;  // takes() passes those below it.
  Access remote_access_ = Access::all;
  Access direct_access_ = Access::all;
  bool claims_one_by_one_;
  bool is_dropping_ = false;  // The message that is arriving.
  Posts admitted_ = Posts::all;
  bool has_flushed_ = false;
  bool is_cut_off_ = false;
  bool is_next_lost_ = false;
  bool is_failure_injected_ = false;
  /// The gate has let the latest request go, which is to complete with this all the same.
  CompletionStatus failure_to_come_ = CompletionStatus::success;
  bool is_stranded_ = false;
  KeyTable* keys_;
  KeyTable* receive_keys_;
  CompletionQueue* send_completions_;
  CompletionQueue* receive_completions_;
  const CompletionQueue* direct_send_completions_ = send_completions_;
  const CompletionQueue* direct_receive_completions_ = receive_completions_;
  const Seams* seams_ = nullptr;
  std::unique_ptr<Schedule> schedule_;
  SharedReceiveQueue* shared_;
  const Receive* shared_claim_ = nullptr;
  SendQueue sends_;
  ReceiveQueue receives_;
  QueuePairCounters counters_;
  PacketCounts packets_;
  mutable Position seen_until_ = 0;  // The requests before it were there when counters() looked,
  mutable Deadline seen_at_;         // which was then.

  std::list<LocalRequest> local_requests_;  // One for each that the send queue marks as local.
  std::optional<Overtaken> overtaken_;
  std::uint32_t local_requests_run_ = 0;
  WindowTable* windows_;
  mutable std::optional<Registration> open_window_;
  PathTerms peer_path_;
  std::uint32_t packets_before_link_ = 0;  // Of those sent.
  std::optional<Deadline> psn_due_;        // When a request that the peer does not expect is given up.
  Access granted_access_ = Access::all;
  bool has_heard_peer_ = false;
  std::unique_ptr<SharedReceiveQueue::Member> shared_member_;
  FlushGuard* flush_guard_ = nullptr;
  std::string peer_;
  Peer named_peer_;
  std::optional<Error> error_;
  Service service_;
  std::function<void(Deadline)> resume_at_;
  std::optional<Position> let_through_;  // The latest request that the gate has passed.
  std::optional<Position> started_;      // The latest whose start has been told.
};

}  // namespace verbena::software
