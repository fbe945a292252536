// A Vulkan driver that hands every call to a real one, except those that a test tells it to spoil.
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uintptr_t Word;
typedef int (*Call)(Word, Word, Word, Word, Word, Word);
typedef void *(*Lookup)(void *, const char *);

#define CALLS(X) \
  X(vkAllocateCommandBuffers) X(vkAllocateDescriptorSets) X(vkAllocateMemory) X(vkCmdCopyBuffer) \
  X(vkCmdDispatch) X(vkCreateBuffer) X(vkCreateComputePipelines) X(vkCreateDevice) \
  X(vkGetSemaphoreCounterValue) X(vkQueueSubmit) X(vkWaitSemaphores)

// Calls are numbered in `made`. Those from `first` until `end` return `result` and do nothing.
typedef struct { int64_t made, first, end, result; Call real; } Fault;

// The start of VkSubmitInfo.
typedef struct {
  int type; void *next; uint32_t waits; void *semaphores, *stages; uint32_t command_buffers;
} Submission;

#define DEFINE(name) \
  Fault fault_##name; \
  static int spoilt_##name(Word a, Word b, Word c, Word d, Word e, Word f) { \
    Fault *fault = &fault_##name; \
    int64_t number = fault->made++; \
    if (number >= fault->first && number < fault->end) { \
      /* A submission that "succeeds" loses its commands, but still signals that it is done. */ \
      if (fault->result || strcmp(#name, "vkQueueSubmit")) return fault->result; \
      ((Submission *)c)->command_buffers = 0; \
    } \
    return fault->real(a, b, c, d, e, f); \
  }
CALLS(DEFINE)

static Lookup real_device_lookup;
static void *device_lookup(void *device, const char *name);

static void *interpose(const char *name, void *real) {
  if (!real) return NULL;
#define MATCH(call) \
  if (!strcmp(name, #call) || !strcmp(name, #call "KHR")) { fault_##call.real = real; return spoilt_##call; }
  CALLS(MATCH)
  if (strcmp(name, "vkGetDeviceProcAddr")) return real;
  real_device_lookup = real;
  return device_lookup;
}

static void *device_lookup(void *device, const char *name) {
  return interpose(name, real_device_lookup(device, name));
}

static void *in_real_driver(const char *name) { return dlsym(dlopen(getenv("REAL_DRIVER"), RTLD_NOW), name); }

void *vk_icdGetInstanceProcAddr(void *instance, const char *name) {
  // The loader must negotiate with this driver, not with the real one.
  if (!strncmp(name, "vk_icd", 6)) return NULL;
  return interpose(name, ((Lookup)in_real_driver("vk_icdGetInstanceProcAddr"))(instance, name));
}

int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
  return ((int (*)(uint32_t *))in_real_driver("vk_icdNegotiateLoaderICDInterfaceVersion"))(version);
}
