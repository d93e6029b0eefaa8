#include <dlfcn.h>
#include <unistd.h>

// Uses the plugin and closes it, twice.
int main(int /*count*/, char** arguments) {
  for (int round = 0; round < 2; ++round) {
    void* plugin = dlopen(arguments[1], RTLD_NOW);
    if (plugin == nullptr) {
      return 2;
    }
    reinterpret_cast<void (*)()>(dlsym(plugin, "use_verbena"))();
    // setgid() interrupts every thread, and so sends the library's back into its code.
    if (dlclose(plugin) != 0 || setgid(getgid()) != 0) {
      return 3;
    }
    if (dlopen(arguments[1], RTLD_NOW | RTLD_NOLOAD) == nullptr) {
      return 4;  // It was unmapped under a running thread, which has yet to crash.
    }
    dlclose(plugin);
  }
}
