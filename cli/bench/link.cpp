#include "bench/link.hpp"

#include <algorithm>

#include "bench/payload.hpp"
#include "bench/test.hpp"
#include "text.hpp"

namespace verbena::cli {
namespace {

constexpr std::uint64_t page_bytes = 4096;
constexpr std::uint64_t notice_offset = 64;

}  // namespace

Link::Link(Mailbox& endpoint, const Plan& plan, Access rights)
    : endpoint_(endpoint),
      plan_(plan),
      slots_(plan.slots()),
      incoming_start_((plan.footprint() / 2 + page_bytes - 1) / page_bytes * page_bytes),
      control_(endpoint.allocate(notice_offset + 1)),
      queue_(endpoint.completion_queue()),
      waited_(plan.is_latency() ? 4 : 64),
      poll_(queue_.prepare_poll(waited_.size())),
      // The target of one-sided requests hears nothing until the test is over.
      patience_(bench_patience + (endpoint.is_server_side() ? plan.duration : plan.duration.zero())) {
  const std::uint64_t size = 2 * incoming_start_;
  const Access access = Access::local_write | rights;
  if (plan.memory == Memory::allocated) {
    memory_ = endpoint.allocate(size, {.access = access, .alignment = page_bytes});
  } else {
    ordinary_.reset(static_cast<std::byte*>(std::aligned_alloc(page_bytes, size)));
    if (!ordinary_) {
      throw std::runtime_error("there is no memory for " + format_size(size) + " of messages");
    }
    memory_ = endpoint.register_memory({ordinary_.get(), size}, {.access = access});
  }
  bytes_ = memory_.bytes();
  std::memset(bytes_.data(), 0,
              size);  // Pages that were never written would all be one page, always in cache.
}

Link::~Link() {
  endpoint_.close();
  memory_.deregister();
}

void Link::introduce() {
  const bool is_target = memory_.access() != Access::local_write;
  std::ranges::copy((is_target ? endpoint_.remote(memory_) : RemoteBuffer()).encode(), control_.data());
  endpoint_.post_send(send(control_.slice(0, RemoteBuffer::encoded_size))).throw_if_failed();
}

SendRequest Link::request(Opcode opcode, std::uint64_t sequence) const {
  const std::uint64_t out = offset(sequence);
  const std::uint64_t in = incoming_start_ + out;
  if (opcode == Opcode::read) {
    return read(memory_.slice(in, plan_.size), peer_.slice(out, plan_.size));
  }
  if (opcode == Opcode::fetch_add) {
    return fetch_add(memory_.slice(in, plan_.size), peer_.slice(in, plan_.size), 1);
  }
  const Slice source = memory_.slice(out, plan_.size);
  const SendRequest push =
      opcode == Opcode::write ? write(source, peer_.slice(in, plan_.size)) : send(source);
  return plan_.size <= endpoint_.limits().inline_bytes ? push.inlined() : push;
}

ReceiveRequest Link::data_receive(std::uint64_t sequence) const {
  return receive(memory_.slice(incoming_start_ + offset(sequence), plan_.size));
}

SendRequest Link::notice() const {
  const SendRequest request = send(control_.slice(0, 1));
  return endpoint_.limits().inline_bytes > 0 ? request.inlined() : request;
}

ReceiveRequest Link::notice_receive() const { return receive(control_.slice(notice_offset, 1)); }

void Link::finish() {
  endpoint_.post_send(send({}).signaled()).throw_if_failed();
  if (!endpoint_.wait_for_disconnect(bench_patience)) {
    endpoint_.throw_silent();
  }
}

void Link::produce(std::uint64_t sequence) const {
  if (plan_.payload == Payload::verified) {
    write_pattern(outgoing(sequence), sequence);
  } else {
    rewrite(outgoing(sequence), sequence);
  }
}

void Link::consume(std::uint64_t sequence) const {
  if (plan_.payload == Payload::verified) {
    check_pattern(incoming(sequence), sequence);
  } else {
    read_through(incoming(sequence));
  }
}

void Link::check_patience(Deadline& deadline) const {
  if (!endpoint_.is_connected()) {
    endpoint_.throw_ended(Errc::disconnected);
  }
  if (deadline == Deadline()) {
    deadline = Clock::now() + patience_;
  } else if (Clock::now() > deadline) {
    endpoint_.throw_silent();
  }
}

std::span<const WorkCompletion> Link::wait() {
  const PollResult result = queue_.wait(waited_, patience_, plan_.wait);
  if (result.code() == Errc::timed_out) {
    endpoint_.throw_silent();
  }
  if (!result) {
    endpoint_.throw_ended(result.code());
  }
  return std::span(waited_).first(result.count());
}

}  // namespace verbena::cli
