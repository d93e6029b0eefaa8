#include "dropin/sysfs/lookup.hpp"

#include <algorithm>
#include <string_view>

#include "dropin/boundary.hpp"

namespace verbena::dropin::sysfs {
namespace {

/// Follows an absolute path name by name, as the kernel does.
class Walk {
 public:
  Walk(std::string path, Links links) : rest_(std::move(path)), links_(links) {}

  Place finish() {
    while (!rest_.empty()) {
      if (node_ != nullptr && !S_ISDIR(node_->mode)) {
        return {.failure = ENOTDIR};
      }
      const std::string name = take_name();
      if (name == "..") {
        go_up();
      } else if (name.empty() || name == ".") {
        continue;
      } else if (node_ != nullptr || is_claimed(at_, name)) {
        if (!go_inside(name)) {
          return {.failure = ENOENT};
        }
      } else if (at_.append("/").append(name); !is_on_the_way(at_)) {
        break;
      }
    }
    return {.node = node_, .elsewhere = node_ == nullptr && has_been_inside_ ? host_path() : ""};
  }

 private:
  /// `rest_` starts with a slash, before and after.
  std::string take_name() {
    const std::size_t end = std::min(rest_.find('/', 1), rest_.size());
    std::string name = rest_.substr(1, end - 1);
    rest_.erase(0, end);
    return name;
  }

  void go_up() {
    at_.resize(at_.empty() ? 0 : at_.rfind('/'));
    node_ = is_on_the_way(at_) ? nullptr : find(at_);
  }

  // The tree's links form no loop.
  bool go_inside(const std::string& name) {
    has_been_inside_ = true;
    const Node* const next = find(at_ + '/' + name);
    if (next == nullptr || next->is_gone()) {
      return false;
    }
    if (!S_ISLNK(next->mode) || (rest_.empty() && links_ == Links::keep_last)) {
      node_ = next;
      at_ = next->path;
    } else if (next->target.starts_with('/')) {
      node_ = nullptr;
      at_.clear();
      rest_.insert(0, next->target);
    } else {
      rest_.insert(0, '/' + next->target);
    }
    return true;
  }

  [[nodiscard]] std::string host_path() const { return at_.empty() && rest_.empty() ? "/" : at_ + rest_; }

  std::string rest_;
  Links links_;
  std::string at_;
  const Node* node_ = nullptr;  // Null while `at_` is the host's.
  bool has_been_inside_ = false;
};

}  // namespace

bool may_lead_inside(int directory, const char* path) noexcept {
  const std::string_view text = path != nullptr ? path : "";
  return text.find("infiniband") != std::string_view::npos ||
         text.find(pci_domain) != std::string_view::npos ||
         (directory == AT_FDCWD && !text.empty() && !text.starts_with('/') && may_have_entered());
}

Place look_up(int directory, const char* path, Links links) {
  if (*path == '/') {
    return Walk(path, links).finish();
  }
  const Origin origin = origin_of(directory);
  return origin.path.starts_with('/') ? Walk(origin.path + '/' + path, links).finish() : Place();
}

void report_failure() noexcept {
  start_logging();
  report_exception("sysfs");
}

}  // namespace verbena::dropin::sysfs
