#include "supervision/finding.hpp"

#include <algorithm>
#include <array>
#include <charconv>

namespace verbena::supervision {
namespace {

constexpr std::string_view finding_topic = "finding";

constexpr std::array<KindTraits, static_cast<std::size_t>(Kind::unrequested_space) + 1> kind_table{{
    {"source-changed", true, "a {}'s buffer changed before the device had read it",
     "Wait for its completion, or for a later one of that queue, before you reuse the buffer."},
    {"target-changed", true, "a read's buffer was written to before its data had landed",
     "Prepare the buffer before you post the read, and leave it alone until the read has completed."},
    {"missing-fence", true, "a {} takes its data from the target of an unfinished read or atomic",
     "Wait for that one's completion. On the same queue pair, a fence will do, unless the data is inline."},
    {"overlapping-targets", true,
     "data landed on that of an earlier request, whose completion had not been polled",
     "Give each outstanding receive and read a buffer of its own."},
    {"region-in-use", true, "a region was deregistered while a request used it",
     "Wait for the completion, or destroy the queue pair, before you deregister the region."},
    {"memory-in-use", true, "memory was freed or unmapped while a request used it",
     "Wait for the completion, or destroy the queue pair, before you give the memory up."},
    {"stale-registration", true, "a request used a registration that was out of date",
     "Forget a region's keys when you deregister it or give up its memory, and register the memory anew."},
    {"nothing-signaled", true, "a send queue is full, and none of its requests is signaled",
     "Only a polled completion frees slots. Signal at least one request in each queue's worth, and poll for "
     "it."},
    {"queue-overrun", true, "a completion queue overran",
     "Make it as large as all the queues that report to it, or poll it sooner."},
    {"too-many-reads", true, "more reads and atomics are outstanding than the peer allows",
     "Set max_rd_atomic to no more than the peer's max_dest_rd_atomic. The adapter then holds the rest "
     "back."},
    {"unacknowledged-events", true, "a call waits for ever, on events that were never acknowledged",
     "Pass each event to ibv_ack_cq_events(), ibv_ack_async_event() or rdma_ack_cm_event() first."},
    {"nothing-armed", true, "a thread waits for a completion event that cannot come",
     "An arming is good for one event. Arm the queue before the first wait, and again after each event."},
    {"invalid-post", true, "a post was refused, so its request will never complete",
     "Mend the request, and check what each post returns."},
    {"failed-request", true, "a request failed",
     "Check its keys, range and rights, and that the peer has posted a receive that is long enough."},
    {"refused-request", true, "a peer's request was refused",
     "Check the key, address and length that the peer was given, and the rights of the region and the queue "
     "pair."},
    {"no-device", true, "no process opened a device, so the job tested nothing",
     "See whether the tests were skipped, link libibverbs statically, or clear their environment."},
    {"leak", false, "an object was left at exit", "Destroy it once you are done with it."},
    {"small-completion-queue", false, "a completion queue is smaller than the queues that report to it",
     "Make it as large as their sum: a flush reports every request, signaled or not."},
    {"late-receive", false, "a receive was posted after its message had come",
     "Post receives before you connect, and before you send what makes the peer answer."},
    {"missed-completion", false, "a thread went to sleep on a channel while completions waited",
     "Arm the queue, then poll it until it is empty, and only then wait for an event."},
    {"locked-memory", false, "more memory is registered than `ulimit -l` allows",
     "An adapter refuses that without CAP_IPC_LOCK. Register less, or raise the limit where the program "
     "runs."},
    {"unrequested-space", false, "a queue pair uses space that was granted but not asked for",
     "Ask for what you use when you create it, since another adapter may grant no more."},
}};

bool parse_field(const std::string& field, std::uint64_t& number) noexcept {
  return std::from_chars(field.data(), field.data() + field.size(), number).ec == std::errc();
}

}  // namespace

std::span<const KindTraits> all_kinds() noexcept { return kind_table; }

std::optional<Kind> kind_named(std::string_view name) noexcept {
  const auto* const found = std::ranges::find(kind_table, name, &KindTraits::name);
  return found != kind_table.end() ? std::optional(static_cast<Kind>(found - kind_table.begin()))
                                   : std::nullopt;
}

std::string Finding::headline() const {
  std::string text(traits_of(kind).headline);
  const std::size_t gap = text.find("{}");
  return gap != std::string::npos ? text.replace(gap, 2, opcode) : text;
}

// The topic, kind, count, opcode and detail. Then for each place its label and depth, and each frame's module
// and offset.
Record Finding::to_record() const {
  Record record{std::string(finding_topic), std::string(traits_of(kind).name), std::to_string(count), opcode,
                detail};
  for (const Place& place : places) {
    record.insert(record.end(), {place.label, std::to_string(place.stack.size())});
    for (const CodeAddress& frame : place.stack) {
      record.insert(record.end(), {frame.module, std::to_string(frame.offset)});
    }
  }
  return record;
}

std::optional<Finding> Finding::from_record(const Record& record) {
  Finding finding;
  if (record.size() < 5 || record.size() % 2 == 0 || record[0] != finding_topic || !kind_named(record[1]) ||
      !parse_field(record[2], finding.count)) {
    return std::nullopt;
  }
  finding.kind = *kind_named(record[1]);
  finding.opcode = record[3];
  finding.detail = record[4];
  std::uint64_t frames_left = 0;
  for (std::size_t index = 5; index != record.size(); index += 2) {
    std::uint64_t number = 0;
    if (!parse_field(record[index + 1], number)) {
      return std::nullopt;
    }
    if (frames_left == 0) {
      finding.places.push_back({.label = record[index], .stack = {}});
      frames_left = number;
    } else {
      finding.places.back().stack.push_back({.module = record[index], .offset = number});
      --frames_left;
    }
  }
  return finding;
}

}  // namespace verbena::supervision
