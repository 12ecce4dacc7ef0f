/* The requests of /dev/rga, as Rockchip's multi-core driver answers them. */
#include "rga.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define DRIVER_VERSION 0x801c7201u
#define CORE_VERSIONS 0x80907202u
#define IMPORT 0xc0107203u
#define RELEASE 0x40107204u
#define RUN 0x5017u

enum { MAX_IMPORTS = 4096, MAX_FDS = 65536, MOST_ENTRIES = 40 };

struct version { uint32_t numbers[3]; char text[16]; };
struct versions { struct version cores[5]; uint32_t count; };
struct entry { uint64_t memory; uint32_t type, handle, width, height, format, size; char reserved[256]; };
struct entries { uint64_t address; uint32_t count; };

/* A dma-buf as a task sees it. */
struct memory { int fd, is_low; uint64_t size; };

/* Importing a dma-buf again gives the same handle, which must then be released twice. Handles are never reused. */
static struct import { uint32_t handle; int uses, device; ino_t inode; struct memory memory; } imports[MAX_IMPORTS];
static int live_imports;
static uint32_t last_handle;
static char is_device[MAX_FDS];
static pthread_mutex_t table = PTHREAD_MUTEX_INITIALIZER;

static void lock_table(void) { pthread_mutex_lock(&table); }
static void unlock_table(void) { pthread_mutex_unlock(&table); }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(lock_table, unlock_table, unlock_table); }

EXPORT int npu_standin_rga_handles(void) { return live_imports; }

int is_rga(int fd) {
    if (fd < 0 || fd >= MAX_FDS) return 0;
    if (is_device[fd]) return 1;
    char path[PATH_MAX];
    const char *node = strstr(path_of(fd, path), "/dev/rga");
    return is_device[fd] = node && !strcmp(node, "/dev/rga");
}

static struct import *find(uint64_t handle) {
    for (int i = 0; i < live_imports; i++) if (imports[i].handle == handle) return &imports[i];
    return NULL;
}

static void forget(struct import *import) {
    is_device[import->memory.fd % MAX_FDS] = 0; /* or close() could come back here for the lock */
    close(import->memory.fd);
    *import = imports[--live_imports];
}

/* Closing the device releases what was imported through it. */
void rga_closing(int fd) {
    if (fd < 0 || fd >= MAX_FDS || !is_device[fd]) return;
    is_device[fd] = 0;
    struct switches on = read_switches();
    lock_table();
    for (int i = live_imports - 1; i >= 0; i--) {
        if (imports[i].device != fd) continue;
        TRACE(&on, 0, "rga_release handle=%u at_close=1", imports[i].handle);
        forget(&imports[i]);
    }
    unlock_table();
}

static int examine(const struct switches *on, uint64_t fd, struct memory *memory, ino_t *inode) {
    struct stat file;
    if (!fd || fd > INT_MAX || fstat(fd, &file) || !is_dma_buf(&file)) return EINVAL;
    *memory = (struct memory){fd, is_below_4gib(on, fd), file.st_size};
    *inode = file.st_ino;
    return 0;
}

static int import(const struct switches *on, int device, struct entry *entry) {
    struct import new = {.uses = 1, .device = device};
    uint64_t size = entry->size ? entry->size : image_bytes(entry->format, entry->width, entry->height);
    if (entry->type) return EOPNOTSUPP; /* virtual and physical addresses */
    if (examine(on, entry->memory, &new.memory, &new.inode) || !size || size > new.memory.size) return EINVAL;
    for (int i = 0; i < live_imports; i++)
        if (imports[i].inode == new.inode) return imports[i].uses++, entry->handle = imports[i].handle, 0;
    if (live_imports == MAX_IMPORTS || (new.memory.fd = fcntl(entry->memory, F_DUPFD_CLOEXEC, 3)) < 0) return ENOMEM;
    entry->handle = new.handle = ++last_handle;
    imports[live_imports++] = new;
    return 0;
}

static int release(uint32_t handle) {
    struct import *import = find(handle);
    if (!import) return ENOENT;
    if (!--import->uses) forget(import);
    return 0;
}

static int import_or_release(const struct switches *on, int device, uint32_t request, struct entries *list, int *result) {
    struct entry *entries = (struct entry *)(uintptr_t)list->address;
    if (!entries || list->count > MOST_ENTRIES) return entries ? EFBIG : EFAULT;
    int status = 0;
    lock_table();
    for (struct entry *entry = entries; entry < entries + list->count && !status; entry++) {
        if (request == IMPORT) {
            status = import(on, device, entry);
            *result = status ? 0 : entry->handle; /* the driver returns the last handle, not 0 */
            TRACE(on, status, "rga_import fd=%" PRIu64 " size=%u handle=%d", entry->memory, entry->size, *result);
        } else {
            status = release(entry->handle);
            TRACE(on, status, "rga_release handle=%u at_close=0", entry->handle);
        }
    }
    unlock_table();
    return status;
}

static int locate(const struct switches *on, const struct task *task, const struct image *image, struct memory *memory) {
    ino_t inode;
    if (!task->has_handles) return !examine(on, image->memory, memory, &inode);
    struct import *import = find(image->memory);
    if (import) *memory = import->memory;
    return import != NULL;
}

/* A device writes whatever the fd's own mode is. */
static uint8_t *map(const struct memory *memory) {
    char link[32];
    int fd = open(link_to(memory->fd, link), O_RDWR | O_CLOEXEC);
    if (fd < 0) return MAP_FAILED;
    uint8_t *bytes = mmap(NULL, memory->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    is_device[fd % MAX_FDS] = 0;
    close(fd);
    return bytes;
}

static int map_and_draw(const struct task *task, const struct memory *source, const struct memory *target) {
    uint8_t *from = map(source), *to = map(target);
    int status = from == MAP_FAILED || to == MAP_FAILED ? ENOMEM : draw(task, from, to);
    if (from != MAP_FAILED) munmap(from, source->size);
    if (to != MAP_FAILED) munmap(to, target->size);
    return status;
}

struct outcome { uint32_t core; const char *why; };

/* Cores are always idle here, so the first that fits takes the task. A refusal gives the last core's reason. */
static int run(const struct switches *on, const struct chip *chip, const struct task *task, struct outcome *outcome) {
    struct memory source, target;
    if (!is_simulated(task)) return outcome->why = "not_simulated", EOPNOTSUPP;
    if (!locate(on, task, &task->target, &target) ||
        !locate(on, task, task->mode == FILL ? &task->target : &task->source, &source))
        return outcome->why = "no_buffer", EINVAL;
    if ((outcome->why = check_task(task, source.size, target.size))) return EINVAL;
    outcome->why = "no_core";
    for (const struct core *core = chip->cores; core < chip->cores + chip->count && outcome->why; core++) {
        if (task->cores && !(task->cores & core->mask)) continue;
        if (!(outcome->why = check_core(core, task, source.is_low && target.is_low))) outcome->core = core->mask;
    }
    if (outcome->why) return EINVAL;
    if (on->rga_errno) return outcome->why = "switch", atoi(on->rga_errno);
    return on->rga_no_drawing ? 0 : map_and_draw(task, &source, &target);
}

static int run_and_trace(const struct switches *on, const struct chip *chip, const struct task *task) {
    struct outcome outcome = {0};
    lock_table();
    int status = run(on, chip, task, &outcome);
    unlock_table();
    if (!on->trace && !on->trace_file) return status;
    char bytes[2 * sizeof *task + 1];
    for (size_t i = 0; i < sizeof *task; i++) sprintf(bytes + 2 * i, "%02x", ((const uint8_t *)task)[i]);
    write_event(on, status, "rga_run source=%" PRIu64 " target=%" PRIu64 " core=%u why=%s task=x%s",
                task->source.memory, task->target.memory, outcome.core, outcome.why ? outcome.why : "none", bytes);
    return status;
}

static struct version version_of(const uint32_t *numbers, const char *format) {
    struct version version = {{numbers[0], numbers[1], numbers[2]}, ""};
    snprintf(version.text, sizeof version.text, format, numbers[0], numbers[1], numbers[2]);
    return version;
}

int rga_request(const struct switches *on, int fd, uint32_t request, void *arg, int *result) {
    const struct chip *chip = rga_chip(on->rga_soc);
    struct versions *versions = arg;
    uint32_t driver[] = {1, 3, 3};
    if (!chip) return ENODEV;
    if (!arg) return EFAULT;
    switch (on->rga && !strcmp(on->rga, "old") ? 0 : request) {
    case DRIVER_VERSION:
        if (on->rga_driver) sscanf(on->rga_driver, "%u.%u.%u", &driver[0], &driver[1], &driver[2]);
        *(struct version *)arg = version_of(driver, "%u.%u.%u");
        return *result = 1, 0;
    case CORE_VERSIONS:
        *versions = (struct versions){.count = chip->count};
        for (int i = 0; i < chip->count; i++) versions->cores[i] = version_of(chip->cores[i].version, "%x.%01x.%05x");
        return *result = 1, 0;
    case IMPORT:
    case RELEASE: return import_or_release(on, fd, request, arg, result);
    case RUN: return run_and_trace(on, chip, arg);
    }
    TRACE(on, EINVAL, "unknown device=rga request=%#x", request);
    return EINVAL;
}
