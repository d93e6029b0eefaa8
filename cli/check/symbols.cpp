#include "check/symbols.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "console.hpp"

namespace verbena::cli {

/// The functions of libdw that are used here.
struct Libdw {
  /// Null if it is not installed.
  static const Libdw* get() {
    static const Libdw library;
    return library.handle != nullptr ? &library : nullptr;
  }

  static void* load() {
    // It would fetch debug information from the network, while the job waits.
    ::unsetenv("DEBUGINFOD_URLS");  // NOLINT(concurrency-mt-unsafe): the process has one thread.
    void* const loaded = ::dlopen("libdw.so.1", RTLD_NOW | RTLD_LOCAL);
    if (loaded == nullptr) {
      print_error("install elfutils' libdw (libdw1 on Debian) to see functions and lines");
    }
    return loaded;
  }

  void* handle = load();
// NOLINTBEGIN(bugprone-macro-parentheses): it is a name.
#define VERBENA_FROM_LIBDW(name) \
  decltype(&::name) name =       \
      handle != nullptr ? reinterpret_cast<decltype(&::name)>(::dlsym(handle, #name)) : nullptr
  // NOLINTEND(bugprone-macro-parentheses)
  VERBENA_FROM_LIBDW(dwfl_begin);
  VERBENA_FROM_LIBDW(dwfl_end);
  VERBENA_FROM_LIBDW(dwfl_report_elf);
  VERBENA_FROM_LIBDW(dwfl_report_end);
  VERBENA_FROM_LIBDW(dwfl_build_id_find_elf);
  VERBENA_FROM_LIBDW(dwfl_standard_find_debuginfo);
  VERBENA_FROM_LIBDW(dwfl_module_addrname);
  VERBENA_FROM_LIBDW(dwfl_module_nextcu);
  VERBENA_FROM_LIBDW(dwarf_haspc);
  VERBENA_FROM_LIBDW(dwarf_child);
  VERBENA_FROM_LIBDW(dwarf_siblingof);
  VERBENA_FROM_LIBDW(dwarf_tag);
  VERBENA_FROM_LIBDW(dwarf_attr_integrate);
  VERBENA_FROM_LIBDW(dwarf_formstring);
  VERBENA_FROM_LIBDW(dwarf_formudata);
  VERBENA_FROM_LIBDW(dwarf_getsrc_die);
  VERBENA_FROM_LIBDW(dwarf_getsrcfiles);
  VERBENA_FROM_LIBDW(dwarf_filesrc);
  VERBENA_FROM_LIBDW(dwarf_linesrc);
  VERBENA_FROM_LIBDW(dwarf_lineno);
#undef VERBENA_FROM_LIBDW
};

namespace {

/// Such as "Writer::flush": no result, parameters or template arguments, and no suffix of the compiler's.
std::string plain_name(const char* symbol) {
  const std::string_view whole = symbol != nullptr ? symbol : "";
  std::string mangled(whole.substr(0, whole.find_first_of(".@")));
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      mangled.starts_with("_Z") ? abi::__cxa_demangle(mangled.c_str(), nullptr, nullptr, nullptr) : nullptr,
      &std::free);
  if (!demangled) {
    return mangled.substr(0, mangled.starts_with("operator") ? std::string::npos : mangled.find('<'));
  }
  std::string name;
  int depth = 0;
  for (std::string_view rest = demangled.get(); !rest.empty(); rest.remove_prefix(1)) {
    const char next = rest.front();
    if (depth == 0 && name.ends_with("operator") && next != '_' &&
        std::isalnum(static_cast<unsigned char>(next)) == 0) {
      return name.append(rest.substr(0, rest.find('(', 1)));
    }
    depth += next == '(' || next == '<' ? 1 : 0;
    if (depth == 0 && next == ' ' && (rest.starts_with(" const") || rest.starts_with(" &"))) {
      rest.remove_prefix(std::min(rest.find(':'), rest.size()) - 1);
    } else if (depth == 0 && next == ' ') {
      name.clear();  // That was the result.
    } else if (depth == 0 && (next != ':' || (!name.empty() && !name.ends_with("::")))) {
      name += next;
    }
    depth -= next == ')' || next == '>' ? 1 : 0;
  }
  return name;
}

/// Relative to the working directory, if it is within that.
std::string short_path(const char* file) {
  const std::filesystem::path path = std::filesystem::path(file != nullptr ? file : "").lexically_normal();
  std::error_code ignored;
  const std::filesystem::path here = std::filesystem::current_path(ignored);
  const std::filesystem::path relative = path.lexically_relative(here);
  return relative.empty() || *relative.begin() == ".." || !here.has_relative_path() ? path : relative;
}

bool is_in_library(const SourceFrame& frame, std::initializer_list<std::string_view> libraries) {
  const std::string name = std::filesystem::path(frame.module).filename();
  return std::ranges::any_of(libraries, [&](std::string_view library) { return name.starts_with(library); });
}

bool is_within_verbena(const SourceFrame& frame) {
  return is_in_library(frame, {"libibverbs.so", "librdmacm.so", "libverbena.so"}) ||
         frame.function.starts_with("verbena::") ||
         frame.file.find("include/verbena/") != std::string::npos ||
         frame.file.ends_with("infiniband/verbs.h") || frame.file.ends_with("rdma/rdma_verbs.h");
}

/// Of the C or C++ library.
bool is_of_runtime(const SourceFrame& frame) {
  return is_in_library(frame, {"libc.so", "libstdc++.so", "ld-linux"}) || frame.function == "_start" ||
         frame.function.starts_with("std::") ||
         (frame.file.starts_with('/') && frame.file.find("/bits/") != std::string::npos);
}

}  // namespace

/// A program or library.
class Symbols::Module {
 public:
  explicit Module(std::string path) : path_(std::move(path)) {
    std::error_code ignored;
    if (dw_ != nullptr && std::filesystem::is_regular_file(path_, ignored)) {
      callbacks_.find_elf = dw_->dwfl_build_id_find_elf;
      callbacks_.find_debuginfo = dw_->dwfl_standard_find_debuginfo;
      session_ = dw_->dwfl_begin(&callbacks_);
      module_ = dw_->dwfl_report_elf(session_, path_.c_str(), path_.c_str(), -1, 0, true);
      dw_->dwfl_report_end(session_, nullptr, nullptr);
    }
  }
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module() {
    if (session_ != nullptr) {
      dw_->dwfl_end(session_);
    }
  }

  const std::vector<SourceFrame>& frames_at(std::uint64_t offset) {
    auto found = known_.find(offset);
    return (found != known_.end() ? found : known_.emplace(offset, look_up(offset)).first)->second;
  }

 private:
  std::vector<SourceFrame> look_up(std::uint64_t offset) {
    SourceFrame frame{.module = path_, .offset = offset};
    if (module_ == nullptr) {
      return {frame};
    }
    std::vector<SourceFrame> frames;
    const Dwarf_Addr call = offset - 1;  // The return address may be on the next line.
    // Clang writes no table of its units' addresses.
    Dwarf_Addr bias = 0;
    Dwarf_Die* unit = nullptr;
    while ((unit = dw_->dwfl_module_nextcu(module_, unit, &bias)) != nullptr &&
           dw_->dwarf_haspc(unit, call - bias) <= 0) {
    }
    if (Dwarf_Line* const line = unit != nullptr ? dw_->dwarf_getsrc_die(unit, call - bias) : nullptr) {
      frame.file = short_path(dw_->dwarf_linesrc(line, nullptr, nullptr));
      dw_->dwarf_lineno(line, &frame.line);
      std::vector<Dwarf_Die> inlined;
      find_inlined_calls(*unit, call - bias, inlined);
      for (Dwarf_Die& one : inlined) {
        frame.function = name_of(one);
        frames.push_back(frame);
        frame.file = file_of(*unit, number_of(one, DW_AT_call_file));
        frame.line = static_cast<int>(number_of(one, DW_AT_call_line));
      }
    }
    frame.function = plain_name(dw_->dwfl_module_addrname(module_, call));
    frames.push_back(frame);
    return frames;
  }

  /// Adds them from the innermost outward, and returns whether the code of `parent` holds `address`. A
  /// lambda's is described within its function, but lies elsewhere, so every entry is searched.
  bool find_inlined_calls(Dwarf_Die& parent, Dwarf_Addr address, std::vector<Dwarf_Die>& calls) {
    Dwarf_Die child{};
    for (int end = dw_->dwarf_child(&parent, &child); end == 0; end = dw_->dwarf_siblingof(&child, &child)) {
      const bool is_within = find_inlined_calls(child, address, calls);
      const bool is_here = dw_->dwarf_haspc(&child, address) > 0;
      if (is_here && dw_->dwarf_tag(&child) == DW_TAG_inlined_subroutine) {
        calls.push_back(child);
      }
      if (is_within || is_here) {
        return true;
      }
    }
    return false;
  }

  std::string name_of(Dwarf_Die& entry) {
    Dwarf_Attribute value{};
    const bool is_mangled = dw_->dwarf_attr_integrate(&entry, DW_AT_linkage_name, &value) != nullptr;
    return plain_name(
        dw_->dwarf_formstring(is_mangled ? &value : dw_->dwarf_attr_integrate(&entry, DW_AT_name, &value)));
  }

  Dwarf_Word number_of(Dwarf_Die& entry, unsigned attribute) {
    Dwarf_Attribute value{};
    Dwarf_Word number = 0;
    dw_->dwarf_formudata(dw_->dwarf_attr_integrate(&entry, attribute, &value), &number);
    return number;
  }

  std::string file_of(Dwarf_Die& unit, Dwarf_Word index) {
    Dwarf_Files* files = nullptr;
    return dw_->dwarf_getsrcfiles(&unit, &files, nullptr) == 0
               ? short_path(dw_->dwarf_filesrc(files, index, nullptr, nullptr))
               : "";
  }

  const Libdw* const dw_ = Libdw::get();
  std::string path_;
  Dwfl_Callbacks callbacks_{};
  Dwfl* session_ = nullptr;
  Dwfl_Module* module_ = nullptr;
  std::map<std::uint64_t, std::vector<SourceFrame>> known_;
};

std::string SourceFrame::to_string() const {
  const std::string where =
      !file.empty() ? fmt::format("{}:{}", file, line)
                    : fmt::format("{}+{:#x}", std::filesystem::path(module).filename().string(), offset);
  return function.empty() ? where : fmt::format("{} ({})", function, where);
}

Symbols::Symbols() = default;
Symbols::~Symbols() = default;

std::vector<SourceFrame> Symbols::frames_of(const std::vector<supervision::CodeAddress>& stack) {
  std::vector<SourceFrame> frames;
  for (const supervision::CodeAddress& address : stack) {
    if (frames.empty() && is_within_verbena({.module = address.module})) {
      continue;
    }
    std::unique_ptr<Module>& module = modules_[address.module];
    if (!module) {
      module = std::make_unique<Module>(address.module);
    }
    const std::vector<SourceFrame>& here = module->frames_at(address.offset);
    // What has been inlined into a function of verbena's may not have a name that says so.
    auto first =
        frames.empty() ? std::find_if(here.rbegin(), here.rend(), is_within_verbena).base() : here.begin();
    while (frames.empty() && first != here.end() && is_of_runtime(*first)) {
      ++first;
    }
    frames.insert(frames.end(), first, here.end());
  }
  // Without symbols, only its place after the C library's frames shows a program's entry point.
  if (frames.size() > 1 && frames.back().function.empty() &&
      is_in_library(frames[frames.size() - 2], {"libc.so"})) {
    frames.pop_back();
  }
  while (!frames.empty() && is_of_runtime(frames.back())) {
    frames.pop_back();
  }
  return frames;
}

}  // namespace verbena::cli
