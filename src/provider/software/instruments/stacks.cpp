#include "provider/software/instruments/stacks.hpp"

#include <link.h>
#include <unwind.h>

#include <algorithm>
#include <filesystem>
#include <span>
#include <system_error>

namespace verbena::software {
namespace {

/// It is looked up at once, since the program may unload the module before anything is reported.
supervision::CodeAddress locate_code(std::uintptr_t address) {
  struct Search {
    std::uintptr_t address;
    const char* module = nullptr;
  } search{address};
  ::dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t /*size*/, void* data) {
        auto& wanted = *static_cast<Search*>(data);
        for (const auto& segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
          if (segment.p_type == PT_LOAD &&
              wanted.address - module->dlpi_addr - segment.p_vaddr < segment.p_memsz) {
            wanted = {.address = wanted.address - module->dlpi_addr, .module = module->dlpi_name};
            return 1;
          }
        }
        return 0;
      },
      &search);
  if (search.module == nullptr || *search.module == '/') {
    return {.module = search.module != nullptr ? search.module : "", .offset = search.address};
  }
  std::error_code ignored;
  return {.module = *search.module == '\0' ? std::filesystem::read_symlink("/proc/self/exe", ignored)
                                           : std::filesystem::absolute(search.module, ignored),
          .offset = search.address};
}

}  // namespace

RawStack RawStack::capture() noexcept {
  RawStack raw;
  ::_Unwind_Backtrace(
      [](_Unwind_Context* context, void* data) {
        auto& stack = *static_cast<RawStack*>(data);
        const std::uintptr_t address = ::_Unwind_GetIP(context);
        if (address == 0 || stack.depth == most_frames) {
          return _URC_END_OF_STACK;
        }
        stack.returns[stack.depth] = address;
        stack.frames[stack.depth++] = ::_Unwind_GetCFA(context);
        return _URC_NO_REASON;
      },
      &raw);
  return raw;
}

// Below a frame of variable size, a slot may now be within one of a sanitizer's red zones.
[[gnu::no_sanitize_address]] bool Stacks::Trail::is_current() const noexcept {
  const Mark* const end = marks.data() + marks.size();
  const Mark* mark = marks.data();
  while (mark != end && *mark->slot == mark->word) {
    ++mark;
  }
  return mark == end;
}

const Stack* Stacks::here() {
  const auto depth = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  for (const Trail* const trail : recent) {
    if (trail != nullptr && trail->depth == depth && trail->is_current()) {
      return trail->stack;
    }
  }
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = trails_.find(depth); found != trails_.end()) {
      if (const auto trail = std::ranges::find_if(found->second, &Trail::is_current);
          trail != found->second.end()) {
        std::shift_right(recent.begin(), recent.end(), 1);
        recent.front() = &*trail;
        return trail->stack;
      }
    }
  }
  const RawStack raw = RawStack::capture();
  const Stack* const stack = find(raw);
  remember(depth, raw, stack);
  return stack;
}

const Stack* Stacks::find(const RawStack& raw) {
  std::vector<std::uintptr_t> returns(raw.returns.data(), raw.returns.data() + raw.depth);
  std::unique_lock lock(mutex_);
  if (const auto found = stacks_.find(returns); found != stacks_.end()) {
    return &found->second;
  }
  lock.unlock();
  std::vector<supervision::CodeAddress> calls(returns.size());
  std::ranges::transform(returns, calls.begin(), locate_code);
  lock.lock();
  return &stacks_.try_emplace(std::move(returns), Stack{stacks_.size(), std::move(calls)}).first->second;
}

// A call on x86 pushes its return address. Where that is not so, as for a signal's frame, there is no trail.
[[gnu::no_sanitize_address]] void Stacks::remember(std::uintptr_t depth, const RawStack& raw,
                                                   const Stack* stack) {
  constexpr std::size_t most_depths = 1U << 16U;
  constexpr std::size_t most_at_one_depth = 256;
  Trail trail{.depth = depth, .marks = {}, .stack = stack};
  for (std::size_t index = 0; index != raw.depth; ++index) {
    if (raw.frames[index] > depth) {
      const std::uintptr_t* const slot = reinterpret_cast<const std::uintptr_t*>(raw.frames[index]) - 1;
      if (*slot != raw.returns[index]) {
        return;
      }
      trail.marks.push_back({.slot = slot, .word = *slot});
    }
  }
  const std::scoped_lock lock(mutex_);
  if (trails_.size() < most_depths && trails_[depth].size() < most_at_one_depth) {
    trails_[depth].push_back(std::move(trail));
  }
}

}  // namespace verbena::software
