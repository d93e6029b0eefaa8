#include "record/output.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <tuple>
#include <utility>

#include "console.hpp"

namespace verbena::cli {

Output::Output(std::string path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)) {
  struct stat status{};
  // A file that was there has kept its mode.
  if (descriptor_ < 0 || ::fstat(descriptor_, &status) != 0 ||
      (S_ISREG(status.st_mode) && (::fchmod(descriptor_, 0600) != 0 || ::ftruncate(descriptor_, 0) != 0))) {
    throw_errno("write to", path_);
  }
}

Output::~Output() { ::close(descriptor_); }

void Output::append(std::string_view unit) {
  constexpr std::size_t most_unwritten = 64 * 1024;
  unwritten_ += unit;
  if (unwritten_.size() >= most_unwritten) {
    flush();
  }
}

void Output::flush() {
  for (std::string_view rest = unwritten_; !rest.empty() && !has_ended_;) {
    if (const ssize_t written = ::write(descriptor_, rest.data(), rest.size()); written >= 0) {
      rest.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno != EINTR) {
      print_error(fmt::format("{} ends here, and the program goes on: {}", path_,
                              std::generic_category().message(errno)));
      std::ignore = ::ftruncate(descriptor_, size_);  // Half a unit would make readers complain.
      has_ended_ = true;
    }
  }
  size_ += static_cast<off_t>(unwritten_.size());
  unwritten_.clear();
}

}  // namespace verbena::cli
