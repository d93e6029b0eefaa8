// `verbena run`: runs a program so that it finds verbena's libibverbs and librdmacm.

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <optional>
#include <system_error>
#include <vector>

#include "check/check.hpp"
#include "command.hpp"
#include "record/recording.hpp"
#include "run/fault_options.hpp"
#include "run/job.hpp"
#include "settings/clause.hpp"
#include "settings/devices.hpp"
#include "supervision/roll_call.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): the process has one thread.

namespace verbena::cli {
namespace {

using Setting = std::pair<std::string, std::string>;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string join_paths(const std::string& first, const std::string& second) {
  return first + (first.empty() || second.empty() ? "" : ":") + second;
}

/// The variable `name`, with `option` in front unless it has that already.
Setting with_option(const char* name, const std::string& option, char separator) {
  const std::string own = variable(name);
  return {name, own.find(option) != std::string::npos ? own : option + (own.empty() ? "" : separator + own)};
}

std::string drop_in_folder() {
  const std::filesystem::path folder =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / VERBENA_DROP_IN_FOLDER;
  if (!std::filesystem::exists(folder / "librdmacm.so.1")) {
    throw std::runtime_error(folder.string() +
                             " lacks verbena's librdmacm.so.1; keep it beside the command's own folder");
  }
  if (folder.string().find_first_of(":;") != std::string::npos) {
    throw std::runtime_error("the loader cannot be given " + folder.string() +
                             ", which has a colon or semicolon in it");
  }
  return folder;
}

/// For a shell. What needs no quotes gets none, and so also suits a Dockerfile and an environment file.
std::string quote_value(const std::string& value) {
  if (std::ranges::all_of(value, [](unsigned char one) {
        return std::isalnum(one) != 0 ||
               std::string_view("/._-+:,@=").find(static_cast<char>(one)) != std::string_view::npos;
      })) {
    return value;
  }
  std::string result = "'";
  for (const char one : value) {
    result += one == '\'' ? "'\\''" : std::string(1, one);
  }
  return result + "'";
}

class RunCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.flag_with_value(
        "--network", "ADDRESS",
        "Also reach other hosts over TCP, and listen for them: with an address, on that alone",
        [this](const std::string& text) {
          if (in_addr address{}; !text.empty() && ::inet_pton(AF_INET, text.c_str(), &address) != 1) {
            throw std::runtime_error("'" + text + "' is not an IPv4 address");
          }
          network_ = text;
        });
    arguments.option("--device", "KIND[,KEY=VALUE...]",
                     "A device of the kind ib, roce or iwarp. Give it once for each",
                     [this](const std::string& text) {
                       devices_.push_back(text);
                       settings::parse_devices(settings::join_clauses(devices_));
                     });
    recording_.declare(arguments);
    check_.declare(arguments);
    faults_.declare(arguments);
    arguments.flag("-q,--quiet", quiet_, "Do not say why a call was refused or a request failed");
    arguments.flag("--print-env", print_,
                   "Print the environment's settings, as NAME=VALUE lines, and run nothing");
    arguments.program(words_);
    arguments.footer(
        "The program and its arguments follow the options. Example:\n"
        "  verbena run -- ib_send_bw &\n  verbena run -- ib_send_bw localhost");
  }

  [[nodiscard]] bool connects() const noexcept override { return false; }

  void run(const ConnectionOptions& /*connection*/) override {
    if (words_.empty() != print_) {
      throw UsageError(print_ ? "--print-env runs no program"
                              : "name a program, as in `verbena run -- ibv_devinfo`");
    }
    if (print_ && is_supervising()) {
      throw UsageError(
          "--check, --capture and --trace need the command as the program's parent, so they cannot go with "
          "--print-env");
    }
    recording_.prepare();
    check_.prepare();
    faults_.prepare(devices_);
    for (const auto& [name, value] : environment()) {
      if (print_) {
        fmt::print("{}={}\n", name, quote_value(value));
      } else if (::setenv(name.c_str(), value.c_str(), 1) != 0) {
        throw std::system_error(errno, std::generic_category(), "set " + name);
      }
    }
    if (!print_) {
      execute();
    }
  }

 private:
  /// The search path serves dlopen() by name. The preload also wins over a path that is built into the
  /// program.
  [[nodiscard]] std::vector<Setting> environment() const {
    const std::string folder = drop_in_folder();
    // LD_PRELOAD takes a space for a separator, and the search path then finds the bare names.
    const std::string prefix = folder.find(' ') == std::string::npos ? folder + '/' : "";
    const std::string preload = fmt::format("{0}libibverbs.so.1:{0}librdmacm.so.1", prefix);
    const std::string own_preload = variable("LD_PRELOAD");  // It stays first, as a sanitizer must be.
    const std::string own_path = variable("LD_LIBRARY_PATH");
    std::vector<Setting> all{
        {"LD_PRELOAD",
         own_preload.find(preload) != std::string::npos ? own_preload : join_paths(own_preload, preload)},
        {"LD_LIBRARY_PATH",
         (own_path + ':').starts_with(folder + ':') ? own_path : join_paths(folder, own_path)}};
    // The library says the first too, for a test that sets ASAN_OPTIONS anew. This is for a program that has
    // default options of its own. The user's come last, and so win.
    all.push_back(with_option("ASAN_OPTIONS", "verify_asan_link_order=0", ':'));
    if (!prefix.empty()) {
      all.push_back(with_option("VALGRIND_OPTS", "--suppressions=" + prefix + "valgrind.supp", ' '));
    }
    if (const std::string given = variable("VERBENA_NETWORK"); network_) {
      all.emplace_back("VERBENA_NETWORK",
                       !network_->empty() ? *network_ : (given.empty() || given == "off" ? "on" : given));
    }
    if (!devices_.empty()) {
      all.emplace_back(settings::devices_variable, settings::join_clauses(devices_));
    }
    if (quiet_) {
      all.emplace_back("VERBENA_QUIET", "1");
    }
    std::ranges::move(faults_.environment(), std::back_inserter(all));
    return all;
  }

  [[nodiscard]] bool is_supervising() const noexcept { return check_.is_wanted() || recording_.is_wanted(); }

  [[noreturn]] void execute() {
    std::vector<const char*> variables;
    if (is_supervising()) {
      variables.push_back(supervision::address_variable);
    }
    if (faults_.names_a_program()) {
      variables.push_back(supervision::roll_call_variable);
    }
    if (variables.empty()) {
      become(words_);
    }
    const Ending ending =
        supervise(words_, variables,
                  {.read =
                       [this](pid_t sender, const supervision::Record& record) {
                         check_.read(sender, record);
                         recording_.read(sender, record);
                         faults_.read(record);
                       },
                   .on_caught_up = [this](Recording::Time time) { recording_.write_until(time); }});
    recording_.conclude();
    faults_.conclude();
    (check_.is_wanted() ? check_.conclude(ending) : ending).repeat();
  }

  Recording recording_;
  Check check_;
  FaultOptions faults_;
  std::vector<std::string> words_;
  std::vector<std::string> devices_;
  std::optional<std::string> network_;
  bool quiet_ = false;
  bool print_ = false;
};

}  // namespace

std::unique_ptr<Command> make_run_command() { return std::make_unique<RunCommand>(); }

}  // namespace verbena::cli

// NOLINTEND(concurrency-mt-unsafe)
