/* A stand-in for libnvidia-ml.so.1. It reads its GPUs from $MUSTER_SYSROOT/nvml at each start:
 *
 *   driver VERSION
 *   gpu UUID MINOR BUS MIB MAJOR.MINOR STATE ERRORS BUSY USED_MIB NVLINK NAME
 *   mig UUID GPU_INSTANCE MIB PROFILE      (of the GPU above)
 *
 * STATE is ok, lost, hang or crash. NVLINK is the bus at the far end of its links, 0 for none, or ff for a switch.
 * With no such file the driver is not loaded. With -DOLD_DRIVER it lacks the second version of the memory call.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, NO_DRIVER = 9, LOST = 15, VERSION_MISMATCH = 25 };
enum { MIG_PLACES = 7, LINKS = 12 };

typedef unsigned long long Big;
typedef struct Gpu {
    char uuid[96], name[96], state[8];
    unsigned minor, bus, errors, busy, far_bus, instance_id, instances;
    int major_cc, minor_cc;
    Big mib, used_mib;
    struct Gpu *parent;
} Gpu;
typedef struct { char old_id[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } Pci;
typedef struct { unsigned version; Big total, reserved, free, used; } Memory;

static Gpu all[64], *whole[64];
static unsigned count;
static char driver[80];

int nvmlInit_v2(void) {
    char line[512], profile[32];
    snprintf(line, sizeof line, "%s/nvml", getenv("MUSTER_SYSROOT"));
    FILE *file = fopen(line, "r");
    if (!file) return NO_DRIVER;
    for (Gpu *g = all; fgets(line, sizeof line, file);) {
        if (sscanf(line, "gpu %95s %u %x %llu %d.%d %7s %u %u %llu %x %95[^\n]", g->uuid, &g->minor, &g->bus, &g->mib,
                   &g->major_cc, &g->minor_cc, g->state, &g->errors, &g->busy, &g->used_mib, &g->far_bus, g->name) == 12) {
            whole[count++] = g++;
        } else if (sscanf(line, "mig %95s %u %llu %31s", g->uuid, &g->instance_id, &g->mib, profile) == 4) {
            g->parent = whole[count - 1];
            g->parent->instances++;
            snprintf(g->name, sizeof g->name, "%.48s MIG %s", g->parent->name, profile);
            g++;
        } else {
            sscanf(line, "driver %79s", driver);
        }
    }
    fclose(file);
    return OK;
}

int nvmlShutdown(void) { return OK; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "%s", driver); return OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = count; return OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **out) {
    if (index >= count) return INVALID;
    *out = whole[index];
    while (!strcmp((*out)->state, "hang")) pause();
    if (!strcmp((*out)->state, "crash")) _exit(139);
    return strcmp((*out)->state, "lost") ? OK : LOST;
}

int nvmlDeviceGetName(Gpu *g, char *out, unsigned size) { snprintf(out, size, "%s", g->name); return OK; }
int nvmlDeviceGetUUID(Gpu *g, char *out, unsigned size) { snprintf(out, size, "%s", g->uuid); return OK; }
int nvmlDeviceGetMinorNumber(Gpu *g, unsigned *out) { *out = g->minor; return OK; }
int nvmlDeviceGetPowerUsage(Gpu *g, unsigned *out) { *out = 60000 + 3000 * g->busy; return OK; }
int nvmlDeviceGetCudaComputeCapability(Gpu *g, int *major, int *minor) { *major = g->major_cc; *minor = g->minor_cc; return OK; }

int nvmlDeviceGetMemoryInfo(Gpu *g, Big out[3]) {
    out[0] = g->mib << 20, out[2] = g->used_mib << 20, out[1] = out[0] - out[2];
    return OK;
}

#ifndef OLD_DRIVER
int nvmlDeviceGetMemoryInfo_v2(Gpu *g, Memory *out) {
    if (out->version != (sizeof *out | 2 << 24)) return VERSION_MISMATCH;
    out->total = g->mib << 20, out->used = g->used_mib << 20, out->free = out->total - out->used;
    return OK;
}
#endif

static int place(unsigned bus, Pci *out) {
    out->bus = bus;
    snprintf(out->bus_id, sizeof out->bus_id, "00000000:%02X:00.0", bus);
    return OK;
}

int nvmlDeviceGetPciInfo_v3(Gpu *g, Pci *out) { return place(g->bus, out); }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(Gpu *g, unsigned link, Pci *out) { return link < LINKS ? place(g->far_bus, out) : INVALID; }

int nvmlDeviceGetNvLinkState(Gpu *g, unsigned link, int *out) {
    *out = 1;
    return !g->far_bus ? NOT_SUPPORTED : link < LINKS ? OK : INVALID;
}

/* Only the uncorrected kind, 1, of the volatile counter, 0, has any. GeForce cards have no ECC. */
int nvmlDeviceGetTotalEccErrors(Gpu *g, int kind, int counter, Big *out) {
    *out = kind == 1 && counter == 0 ? g->errors : 0;
    return strstr(g->name, "GeForce") ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetUtilizationRates(Gpu *g, unsigned out[2]) {
    out[0] = g->busy, out[1] = 0;
    return g->parent || g->instances ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetMigMode(Gpu *g, unsigned *now, unsigned *pending) {
    *now = *pending = g->instances > 0;
    return strstr(g->name, "A100") ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetMaxMigDeviceCount(Gpu *g, unsigned *out) { *out = g->instances ? MIG_PLACES : 0; return OK; }
int nvmlDeviceGetGpuInstanceId(Gpu *g, unsigned *out) { *out = g->instance_id; return g->parent ? OK : NOT_SUPPORTED; }
int nvmlDeviceGetComputeInstanceId(Gpu *g, unsigned *out) { *out = 0; return g->parent ? OK : NOT_SUPPORTED; }

int nvmlDeviceGetMigDeviceHandleByIndex(Gpu *g, unsigned index, Gpu **out) {
    *out = g + 1 + index;
    return index < g->instances ? OK : NOT_FOUND;
}
