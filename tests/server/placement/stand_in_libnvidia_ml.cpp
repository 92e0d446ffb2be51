// A stand-in for NVML, with its signatures and no GPU, and for the calls by which CUDA tells its
// order. The machine is the table below. A handle is a pointer into it.
#include <cstdio>
#include <cstring>

enum { OK = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, WRONG_VERSION = 25 };
using Bytes = unsigned long long;
struct Memory { unsigned version; Bytes total, reserved, free, used; };

struct Device { const char *kind, *name; int id, gib, used_gib, node, nvlink_to, pcie_switch; };
static Device devices[] = {
    {"GPU", "Stand-in 80", 0xa0, 80, 0, 0, 2, 0},
    {"GPU", "Stand-in 80", 0xa1, 80, 10, 0, -1, 1},
    {"GPU", "Stand-in 80", 0xb2, 80, 0, 0, 0, 1},
    {"GPU", "Stand-in 80", 0xc3, 80, 0, 1, -1, 2},
    {"GPU", "Stand-in 40", 0xd4, 40, 0, 1, -1, 3},  // cut into MIG instances
    {"GPU", "Forbidden", 0xe5, 40, 0, 1, -1, 4},
    {"MIG", "Stand-in 40 MIG", 0xf0, 20, 0, 1, -1, 3},
    {"MIG", "Stand-in 40 MIG", 0xf1, 10, 0, 1, -1, 3},
};
static Device *const cut = devices + 4, *const instances[] = {devices + 6, nullptr, devices + 7};
static const int cuda_order[] = {3, 0, 1, 2, 4};

extern "C" {
int nvmlInitWithFlags(unsigned) { return OK; }
const char* nvmlErrorString(int) { return "stand-in error"; }
int nvmlDeviceGetCount_v2(unsigned* count) { return *count = 6, OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device** device) {
  return index == 5 ? NO_PERMISSION : (*device = devices + index, OK);
}
int nvmlDeviceGetName(Device* device, char* text, unsigned) { return strcpy(text, device->name), OK; }
int nvmlDeviceGetUUID(Device* device, char* text, unsigned size) {
  return snprintf(text, size, "%s-%02x000000-0000-0000-0000-000000000000", device->kind, device->id), OK;
}
int nvmlDeviceGetMemoryInfo_v2(Device* device, Memory* memory) {
  if (memory->version != 0x02000028) return WRONG_VERSION;
  memory->reserved = 1 << 29;
  memory->total = (Bytes(device->gib) << 30) + memory->reserved;
  memory->used = Bytes(device->used_gib) << 30;
  return memory->free = memory->total - memory->reserved - memory->used, OK;
}
int nvmlDeviceGetMemoryAffinity(Device* device, unsigned, unsigned long* nodes, unsigned) {
  return *nodes = 1ul << device->node, OK;
}
int nvmlDeviceGetMigMode(Device* device, unsigned* current, unsigned* pending) {
  return device == cut ? (*current = *pending = 1, OK) : NOT_SUPPORTED;
}
int nvmlDeviceGetMaxMigDeviceCount(Device*, unsigned* count) { return *count = 3, OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Device*, unsigned slot, Device** instance) {
  return (*instance = instances[slot]) ? OK : NOT_FOUND;
}
int nvmlDeviceGetP2PStatus(Device* one, Device* other, unsigned over, unsigned* status) {
  return *status = over == 2 && one->nvlink_to == other - devices ? 0 : 5, OK;
}
int nvmlDeviceGetTopologyCommonAncestor(Device* one, Device* other, unsigned* level) {
  return *level = one->node != other->node ? 50 : one->pcie_switch == other->pcie_switch ? 10 : 40, OK;
}

int cuInit(unsigned) { return 0; }
int cuDeviceGetCount(int* count) { return *count = 5, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = cuda_order[ordinal], 0; }
int cuDeviceGetUuid(char* uuid, int device) { return memset(uuid, 0, 16), *uuid = devices[device].id, 0; }
}
