#include "provider/software/shm/line.hpp"

#include "base/mapping.hpp"
#include "provider/software/device_core.hpp"

namespace verbena::software::shm {
namespace {

class LoopbackLine final : public Line {
 public:
  LoopbackLine(base::Reactor& reactor, base::Mapping memory) noexcept
      : Line(*reinterpret_cast<Segment*>(memory.bytes().data()), Role::both),
        reactor_(reactor),
        memory_(std::move(memory)) {}

  void send(const Note& note, int file) noexcept override {
    receive({.note = note, .file = base::Descriptor::duplicate(file)});
    reactor_.set_timer(owner(), DeviceTimer::ready, Deadline());
  }

 private:
  base::Reactor& reactor_;
  base::Mapping memory_;
};

}  // namespace

void Line::receive(Received received) noexcept {
  if (const auto* wake_up = std::get_if<WakeUp>(&received.note)) {
    missed_rings_ |= wake_up->missed_rings;
    return;
  }
  // The other notes only make the link faster, so it does without one that there is no room for.
  constexpr std::size_t most_notes = 64;
  const std::scoped_lock lock(mutex_);
  try {
    if (notes_.size() < most_notes) {
      notes_.push_back(std::move(received));
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }
}

std::optional<Line::Received> Line::take_note() noexcept {
  const std::scoped_lock lock(mutex_);
  if (notes_.empty()) {
    return std::nullopt;
  }
  Received received = std::move(notes_.front());
  notes_.pop_front();
  return received;
}

std::shared_ptr<Line> make_loopback_line(base::Reactor& reactor) {
  base::Mapping memory = base::Mapping::of_file(base::create_shared_file("verbena-link", sizeof(Segment)),
                                                sizeof(Segment), true);
  memory.hide_from_children();
  return std::make_shared<LoopbackLine>(reactor, std::move(memory));
}

}  // namespace verbena::software::shm
