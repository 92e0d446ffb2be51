// The threads that share a forward pass.
//
// The server and its clients often run on the same cores, so any thread may lose its core at any
// time. Therefore a job waits for its tasks and never for a thread: each thread works from the front
// of its own run of tasks, which keeps its reads sequential, and then takes from the back of the
// others'. And a thread with nothing to do spins only briefly, then yields, then sleeps.
#pragma once
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>

#include "isa.h"

// Lets threads wait for a condition that another thread makes true.
class Signal {
 public:
  template <class Condition>
  void wait(Condition holds) {
    for (int spin = 0; spin < SPINS; spin++) {
      if (holds()) return;
      pause_spin();
    }
    for (int64_t deadline = now_ns() + YIELD_NS; now_ns() < deadline; sched_yield())
      if (holds()) return;
    pthread_mutex_lock(&mutex);
    __atomic_add_fetch(&sleepers, 1, __ATOMIC_SEQ_CST);
    while (!holds()) pthread_cond_wait(&changed, &mutex);
    __atomic_sub_fetch(&sleepers, 1, __ATOMIC_SEQ_CST);
    pthread_mutex_unlock(&mutex);
  }

  void notify() {
    if (!__atomic_load_n(&sleepers, __ATOMIC_SEQ_CST)) return;
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    pthread_cond_broadcast(&changed);
  }

 private:
  static constexpr int SPINS = 200;
  // Longer than the Python between two steps: waking a virtual CPU that has halted is slow.
  static constexpr int64_t YIELD_NS = 2'000'000;

  static int64_t now_ns() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * int64_t{1'000'000'000} + now.tv_nsec;
  }

  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
  int sleepers = 0;
};

class Pool {
 public:
  static constexpr int MAX_THREADS = 256;

  // The caller is thread 0. If the system refuses a thread, the others do its share.
  void start(int count) {
    threads = count < MAX_THREADS ? count : MAX_THREADS;
    for (int i = 1; i < threads; i++) {
      members[i].pool = this;
      members[i].started = pthread_create(&members[i].thread, nullptr, serve, &members[i]) == 0;
    }
  }

  void stop() {
    __atomic_store_n(&generation, STOPPED, __ATOMIC_SEQ_CST);
    posted.notify();
    for (int i = 1; i < threads; i++)
      if (members[i].started) pthread_join(members[i].thread, nullptr);
  }

  int size() const { return threads; }

  // Calls body(task, thread) for every task in [0, count), and returns when all have.
  template <class Body>
  void each(int count, Body body) {
    if (count == 1 || threads == 1) {
      for (int task = 0; task < count; task++) body(task, 0);
      return;
    }
    job = [](void* closure, int task, int thread) { (*(Body*)closure)(task, thread); };
    closure = &body;
    __atomic_store_n(&unfinished, count, __ATOMIC_RELAXED);
    for (uint64_t i = 0; i < (uint64_t)threads; i++)
      __atomic_store_n(&members[i].run, i * count / threads | (i + 1) * count / threads << 32, __ATOMIC_RELEASE);
    __atomic_add_fetch(&generation, 1, __ATOMIC_SEQ_CST);
    posted.notify();
    work(0);
    finished.wait([&] { return __atomic_load_n(&unfinished, __ATOMIC_SEQ_CST) == 0; });
  }

 private:
  static constexpr uint64_t STOPPED = ~uint64_t{0};

  struct alignas(128) Member {
    uint64_t run = 0;  // tasks [low word, high word)
    Pool* pool = nullptr;
    pthread_t thread = {};
    bool started = false;

    bool claim(bool front, int& task) {
      uint64_t seen = __atomic_load_n(&run, __ATOMIC_RELAXED);
      while (uint32_t(seen) < seen >> 32) {
        task = front ? uint32_t(seen) : (seen >> 32) - 1;
        uint64_t rest = front ? seen + 1 : seen - (uint64_t{1} << 32);
        if (__atomic_compare_exchange_n(&run, &seen, rest, true, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) return true;
      }
      return false;
    }
  };

  // `job` is read only after a claim: a claimed task keeps its job alive, however late the thread.
  void work(int thread) {
    int done = 0;
    for (int i = 0; i < threads; i++)
      for (int task; members[(thread + i) % threads].claim(i == 0, task); done++) job(closure, task, thread);
    if (done && __atomic_sub_fetch(&unfinished, done, __ATOMIC_SEQ_CST) == 0) finished.notify();
  }

  static void* serve(void* argument) {
    Member* member = (Member*)argument;
    Pool& pool = *member->pool;
    for (uint64_t seen = 0;;) {
      uint64_t last = seen;
      pool.posted.wait([&] { return (seen = __atomic_load_n(&pool.generation, __ATOMIC_SEQ_CST)) != last; });
      if (seen == STOPPED) return nullptr;
      pool.work(member - pool.members);
    }
  }

  Member members[MAX_THREADS];
  int threads = 1;
  void (*job)(void*, int, int) = nullptr;
  void* closure = nullptr;
  alignas(128) uint64_t generation = 0;
  alignas(128) int unfinished = 0;
  alignas(128) Signal posted;
  Signal finished;
};
