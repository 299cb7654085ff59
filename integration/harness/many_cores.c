// Loaded with LD_PRELOAD, this tells programs that the machine has 64 cores, in each way that they ask.
#define _GNU_SOURCE
#include <sched.h>
#include <unistd.h>

enum { CORES = 64 };

long __sysconf(int name);

long sysconf(int name) { return name == _SC_NPROCESSORS_ONLN || name == _SC_NPROCESSORS_CONF ? CORES : __sysconf(name); }

int get_nprocs(void) { return CORES; }

int get_nprocs_conf(void) { return CORES; }

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *cores) {
  (void)pid;
  CPU_ZERO_S(size, cores);
  for (int core = 0; core < CORES; core++) {
    CPU_SET_S(core, size, cores);
  }
  return 0;
}

int pthread_getaffinity_np(unsigned long thread, size_t size, cpu_set_t *cores) {
  (void)thread;
  return sched_getaffinity(0, size, cores);
}
