#include "faults/walk/walker.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

constexpr unsigned size_bits = 18;
constexpr std::size_t largest = std::size_t{1} << size_bits;
constexpr std::size_t area_size = largest + 64;
// A batch ends once half of a place for results is used, so its next request always fits.
constexpr std::size_t sink_size = 2 * largest + 4096;

void require(bool holds, const std::string& claim) {
  if (!holds) {
    throw std::runtime_error(claim);
  }
}

void require(const ::testing::AssertionResult& result, const std::string& what) {
  require(static_cast<bool>(result), what + ": " + result.message());
}

}  // namespace

Walker::Walker(const Side& initiator, const Side& responder, std::atomic<bool>& ending, std::uint64_t seed)
    : initiator_(initiator),
      responder_(responder),
      ending_(ending),
      dice_(seed),
      offered_(initiator.queue.capabilities()) {
  for (std::size_t index = 0; index < 2; ++index) {
    renew(sources_.at(index), initiator_, area_size);
    renew(targets_.at(index), responder_, area_size);
  }
  renew(results_, initiator_, sink_size);
  renew(inbox_, responder_, sink_size);
}

void Walker::renew(Area& area, const Side& owner, std::size_t size) {
  area.region.deregister();
  if (dice_.one_in(2)) {
    area.region = owner.domain.allocate(size, {.access = Access::all});
  } else {
    area.storage.resize(size);
    area.region = owner.domain.register_memory(area.storage, {.access = Access::all});
  }
  area.model = make_pattern(size, dice_.any());
  std::memcpy(area.region.data(), area.model.data(), size);
}

void Walker::walk() {
  for (std::size_t left = 1 + dice_.below(12); left > 0 && !ending_; --left) {
    run_batch(left == 1);
    if (ending_) {
      break;
    }
    compare_memory();
    if (dice_.one_in(3)) {
      renew(dice_.pick(targets_), responder_, area_size);
    }
    if (dice_.one_in(6)) {
      renew(dice_.pick(sources_), initiator_, area_size);
    }
  }
}

void Walker::run_batch(bool last) {
  results_used_ = 0;
  inbox_used_ = 0;
  const std::size_t count = 1 + dice_.below(batch_size);
  const std::size_t break_at = last ? dice_.below(count) : count;
  for (std::size_t step = 0; step < count; ++step) {
    if (step == break_at) {
      break_connection();
    }
    if (std::max(results_used_, inbox_used_) < largest) {
      Expected expected;
      SendRequest request = plan_request(expected);
      add(std::move(request), std::move(expected));
    }
    if (dice_.one_in(3)) {
      post_chain();
    }
    post_receives(dice_.below(3));
    if (dice_.one_in(5)) {
      std::ranges::for_each(drain(initiator_.sends), [this](const auto& done) { check_send(done); });
      std::ranges::for_each(drain(responder_.receives), [this](const auto& done) { check_receive(done); });
    }
  }
  // The answer to a read shows that all before it is in place, on iWARP too.
  Expected closing;
  SendRequest request = plan_read(closing).signaled();
  add(std::move(request), std::move(closing));
  post_chain();
  while (std::ranges::any_of(sends_, &Expected::signaled)) {
    await_send();
  }
  while (!receives_.empty() && !sends_failed_ && !closed_) {
    check_receive(responder_.next_receive());
  }
}

void Walker::break_connection() {
  post_chain();
  ending_ = true;
  const Side& either = dice_.one_in(2) ? initiator_ : responder_;
  const Area& target = dice_.pick(targets_);
  const Slice one = results_.region.slice(sink_size - 1, 1);
  RemoteBuffer remote = target.region.remote();
  switch (dice_.below(5)) {
    case 0:
      either.id.disconnect();
      break;
    case 1:
      either.id.close();
      break;
    case 2:
      target.region.deregister();
      add(read(one, remote).signaled(), {.doomed = true});
      break;
    case 3:
      remote.address += remote.length;
      add(read(one, remote).signaled(), {.doomed = true});
      break;
    default:
      add(write(Slice::raw(one.address(), 2, results_.region.local_key()), remote).signaled(),
          {.doomed = true});
  }
}

void Walker::compare_memory() const {
  for (const Area* area :
       {&sources_.front(), &sources_.back(), &results_, &targets_.front(), &targets_.back(), &inbox_}) {
    require(same_bytes(area->region.bytes(), area->model),
            "memory after request " + std::to_string(next_id_));
  }
}

void Walker::settle() {
  std::ranges::for_each(drain(initiator_.sends), [this](const auto& done) { check_send(done); });
  std::ranges::for_each(drain(responder_.receives), [this](const auto& done) { check_receive(done); });
  require(receives_.empty(), "a receive was never reported");
  // Only an unsignaled success may go without a word, and nothing succeeds after a failure.
  require(sends_.empty() || (!sends_failed_ && std::ranges::none_of(sends_, &Expected::signaled)),
          "a request was never reported");
}

// Planning a request applies it to the model.

SendRequest Walker::plan_request(Expected& expected) {
  switch (dice_.below(offered_.atomics ? 7 : 6) / 2) {
    case 0:
      return plan_send();
    case 1:
      return plan_write();
    case 2:
      return plan_read(expected);
    default:
      return plan_atomic(expected);
  }
}

SendRequest Walker::plan_send() {
  const Payload payload = gather(dice_.magnitude(size_bits));
  SendRequest request = decorate(send(payload.slices), payload.bytes.size());
  plan_receive({.opcode = Opcode::receive,
                .length = static_cast<std::uint32_t>(payload.bytes.size()),
                .immediate = request.immediate},
               payload.bytes);
  return request;
}

SendRequest Walker::plan_write() {
  const Payload payload = gather(dice_.magnitude(size_bits));
  const std::size_t size = payload.bytes.size();
  Area& target = dice_.pick(targets_);
  const std::size_t offset = dice_.magnitude(size_bits) % (area_size - size);
  std::ranges::copy(payload.bytes, target.model.data() + offset);
  SendRequest request = decorate(write(payload.slices, target.region.remote().slice(offset, size)), size);
  if (request.immediate) {
    plan_receive({.opcode = Opcode::receive_write_immediate,
                  .length = static_cast<std::uint32_t>(size),
                  .immediate = request.immediate},
                 {});
  }
  return request;
}

SendRequest Walker::plan_read(Expected& expected) {
  const std::size_t size = results_used_ < largest ? dice_.magnitude(size_bits) : 1;
  const Area& target = dice_.pick(targets_);
  const std::size_t offset = dice_.magnitude(size_bits) % (area_size - size);
  expected.length = static_cast<std::uint32_t>(size);
  return read(scatter(results_, results_used_, size, initiator_.queue.limits().read_elements,
                      std::span(target.model).subspan(offset, size), expected),
              target.region.remote().slice(offset, size));
}

SendRequest Walker::plan_atomic(Expected& expected) {
  Area& target = dice_.pick(targets_);
  const std::size_t offset = dice_.magnitude(size_bits - 3) * 8;
  const std::span<std::byte> word = std::span(target.model).subspan(offset, 8);
  const Slice result = scatter(results_, results_used_, 8, 1, word, expected).front();
  const RemoteBuffer remote = target.region.remote().slice(offset, 8);
  expected.length = 8;

  std::uint64_t value = 0;
  std::memcpy(&value, word.data(), 8);
  const std::uint64_t operand = dice_.any();
  const std::uint64_t guess = value + dice_.below(2);
  SendRequest request = fetch_add(result, remote, operand);
  if (dice_.one_in(2)) {
    value += operand;
  } else {
    request = compare_swap(result, remote, guess, operand);
    value = guess == value ? operand : value;
  }
  std::memcpy(word.data(), &value, 8);
  return request;
}

void Walker::plan_receive(Expected expected, const std::vector<std::byte>& bytes) {
  expected.id = next_id_;
  const std::size_t room = bytes.size() + dice_.below(3);
  const auto slices =
      scatter(inbox_, inbox_used_, room, responder_.queue.limits().receive_elements, bytes, expected);
  owed_.emplace_back(receive(slices).with_id(next_id_), std::move(expected));
}

void Walker::add(SendRequest request, Expected expected) {
  // Without a fence, a read may see what is posted after it.
  const bool modifies = request.opcode != Opcode::send && request.opcode != Opcode::read;
  if ((modifies && needs_fence_) || dice_.one_in(16)) {
    request = request.fenced();
    needs_fence_ = false;
  }
  needs_fence_ = needs_fence_ || request.opcode == Opcode::read;
  if (dice_.one_in(3) || unsignaled_run_ + 1 == initiator_.queue.limits().sends) {
    request = request.signaled();
  }
  expected.id = next_id_++;
  expected.opcode = request.opcode;
  expected.signaled = has(request.flags, SendFlags::signaled);
  unsignaled_run_ = expected.signaled ? 0 : unsignaled_run_ + 1;
  chain_.push_back(request.with_id(expected.id));
  planned_.push_back(std::move(expected));
}

SendRequest Walker::decorate(SendRequest request, std::size_t size) {
  if (offered_.immediate_data && dice_.one_in(3)) {
    request = request.with_immediate(static_cast<std::uint32_t>(dice_.any()));
  }
  if (size <= initiator_.queue.limits().inline_bytes && dice_.one_in(2)) {
    request = request.inlined();
  }
  return dice_.one_in(8) ? request.solicited() : request;
}

std::vector<std::size_t> Walker::split(std::size_t size, std::uint32_t most_pieces) {
  std::vector<std::size_t> lengths;
  for (std::size_t cuts = dice_.one_in(2) ? 0 : dice_.below(most_pieces); cuts > 0 && size > 1; --cuts) {
    lengths.push_back(1 + dice_.below(size - 1));
    size -= lengths.back();
  }
  if (size > 0) {
    lengths.push_back(size);
  }
  return lengths;
}

Walker::Payload Walker::gather(std::size_t size) {
  Payload payload;
  for (const std::size_t length : split(size, initiator_.queue.limits().send_elements)) {
    const Area& source = dice_.pick(sources_);
    const std::size_t offset = dice_.below(area_size - length);
    payload.slices.push_back(source.region.slice(offset, length));
    payload.bytes.insert(payload.bytes.end(), source.model.data() + offset,
                         source.model.data() + offset + length);
  }
  return payload;
}

std::vector<Slice> Walker::scatter(Area& area, std::size_t& used, std::size_t room, std::uint32_t most_pieces,
                                   std::span<const std::byte> bytes, Expected& expected) {
  std::vector<Slice> slices;
  for (const std::size_t length : split(room, most_pieces)) {
    used += dice_.below(8);
    const std::span<const std::byte> part = bytes.first(std::min(length, bytes.size()));
    std::copy(part.data(), part.data() + part.size(), area.model.data() + used);
    slices.push_back(area.region.slice(used, length));
    expected.filled.push_back({&area, used, length});
    bytes = bytes.subspan(part.size());
    used += length;
  }
  return slices;
}

// Posting, and checking what comes back.

void Walker::post_chain() {
  if (!offered_.receiver_not_ready_retry) {
    post_receives(owed_.size());
  }
  for (std::span<const SendRequest> rest = chain_; !rest.empty();) {
    const PostResult result = post_some(rest);
    for (std::uint32_t index = 0; index < result.accepted(); ++index) {
      sends_.push_back(std::move(planned_.front()));
      planned_.pop_front();
    }
    rest = rest.subspan(result.accepted());
    if (result.code() == Errc::closed && ending_) {
      closed_ = true;
      break;
    }
    if (result.code() == Errc::queue_full) {
      await_send();
    } else {
      result.throw_if_failed();
    }
  }
  chain_.clear();
  planned_.clear();
}

PostResult Walker::post_some(std::span<const SendRequest> requests) {
  if (dice_.one_in(2)) {
    return initiator_.queue.post_send(requests);
  }
  try {
    return initiator_.queue.prepare_post_send(requests).execute(0, 1 + dice_.below(requests.size()));
  } catch (const Error& error) {
    require(error.code() == Errc::closed, error.what());
    return Errc::closed;
  }
}

void Walker::post_receives(std::size_t count) {
  for (; count > 0 && !owed_.empty(); --count) {
    const PostResult result = responder_.queue.post_receive(owed_.front().first);
    if (result.code() != Errc::closed || !ending_) {
      result.throw_if_failed();
      receives_.push_back(std::move(owed_.front().second));
    }
    owed_.pop_front();
  }
}

void Walker::await_send() {
  post_receives(owed_.size());
  check_send(
      next_completion(initiator_.sends, dice_.one_in(4) ? WaitMode::sleep : WaitMode::spin_then_sleep));
}

void Walker::check_send(const WorkCompletion& completion) {
  // It speaks for the unsignaled requests before it.
  while (!sends_.empty() && sends_.front().id < completion.id()) {
    require(!sends_.front().signaled && !sends_failed_,
            "request " + std::to_string(sends_.front().id) + " was passed over");
    sends_.pop_front();
  }
  require(!sends_.empty(), "request " + std::to_string(completion.id()) + " was reported twice");
  check(completion, sends_.front(), sends_failed_);
  sends_.pop_front();
}

void Walker::check_receive(const WorkCompletion& completion) {
  require(!receives_.empty(), "receive " + std::to_string(completion.id()) + " was reported twice");
  check(completion, receives_.front(), receives_failed_);
  receives_.pop_front();
}

void Walker::check(const WorkCompletion& completion, const Expected& expected, bool& queue_failed) {
  const std::string what = std::string(to_string(expected.opcode)) + " " + std::to_string(expected.id) +
                           ", reported as " + ::testing::PrintToString(completion);
  require(completion.id() == expected.id, what + ", is out of order");
  if (!completion.is_success()) {
    require(ending_, what + ", failed for no reason");
    queue_failed = true;
    return;
  }
  require(!queue_failed && !expected.doomed, what + ", cannot have succeeded");
  require(expected.signaled, what + ", was unsignaled");
  require(completion.opcode() == expected.opcode && completion.immediate() == expected.immediate &&
              completion.length() == expected.length.value_or(completion.length()),
          what + ", has the wrong opcode, immediate or length");
  for (const Piece& piece : expected.filled) {
    require(same_bytes(piece.area->region.bytes().subspan(piece.offset, piece.length),
                       std::span(piece.area->model).subspan(piece.offset, piece.length)),
            what);
  }
  ++successes_;
}

}  // namespace verbena::test
