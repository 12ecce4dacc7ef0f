/* A stand-in for an RK3588's /dev/mpp_service, preloaded before the board's own. Every job succeeds, and writes no pixel.
 * MPP=denied forbids the device, and MPP=hidden removes it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

enum { MESSAGES = 0x40047601, IN_A_LIST = 1, LAST_IN_THE_LIST = 2 };
enum { WHICH_ENGINES = 0, HARDWARE_ID = 1, END_OF_COMMAND_GROUP = 2, READ_REGISTERS = 0x201 };
enum { RKVDEC = 1 << 9, RK3588_RKVDEC = 0x53813f05, STATUS_REGISTER = 896, READY = 4 };

struct message { uint32_t command, flags, size, offset; uint32_t *data; };

static int is_device(const char *path) { return !strcmp(path, "/dev/mpp_service"); }

/* MPP uses the dma-heaps only if all four system heaps exist, and the board has three. */
static const char *on_board(const char *path) {
    return strcmp(path, "/dev/dma_heap/system-uncached-dma32") ? path : "/dev/dma_heap/system-dma32";
}

static int refused(void) {
    const char *state = getenv("MPP");
    if (state) errno = strcmp(state, "denied") ? ENOENT : EACCES;
    return state != NULL;
}

static int called_by_mpp(void *address) {
    Dl_info caller;
    return dladdr(address, &caller) && strstr(caller.dli_fname, "rockchip_mpp");
}

int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    struct message *message = va_arg(rest, void *);
    va_end(rest);
    if ((uint32_t)request != MESSAGES) return NEXT(ioctl)(fd, request, message);
    for (;; message++) {
        if (message->command == WHICH_ENGINES) *message->data = RKVDEC;
        if (message->command == HARDWARE_ID) *message->data = RK3588_RKVDEC;
        if (message->command == END_OF_COMMAND_GROUP) *message->data += 0x10;
        if (message->command == READ_REGISTERS && message->offset == STATUS_REGISTER) {
            memset(message->data, 0, message->size);
            *message->data = READY;
        }
        if (!(message->flags & IN_A_LIST) || message->flags & LAST_IN_THE_LIST) return 0;
    }
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (is_device(path)) return refused() ? -1 : NEXT(open)("/dev/null", flags);
    return NEXT(open)(on_board(path), flags, mode);
}
int open64(const char *, int, ...) __attribute__((alias("open"), nonnull(1)));

int access(const char *path, int mode) {
    if (is_device(path)) return -refused();
    /* With no DRM device MPP allocates from the dma-heaps, which the board has. */
    if (!strncmp(path, "/dev/dri/", 9) && called_by_mpp(__builtin_return_address(0))) return errno = ENOENT, -1;
    return NEXT(access)(on_board(path), mode);
}
