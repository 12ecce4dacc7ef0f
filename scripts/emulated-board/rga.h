/* What the files of the RGA stand-in share. The layouts are stated apart from cdefs/, so that each checks the other. */
#include "standin.h"

enum { RGBA = 0, RGB = 2, BGRA = 3, BGR = 7, NV16 = 8, NV12 = 0xa, I420 = 0xb, NV21 = 0xe, GREY = 0x15,
       YUYV = 0x1c, UYVY = 0x1e };
enum { COPY = 0, FILL = 2 };

struct image {
    uint64_t memory, second_memory, unused;
    uint32_t format;
    uint16_t width, height, x, y, stride, rows, unused_too[3], storage, rest[4];
};

struct task {
    uint8_t mode;
    struct image source, target, pattern;
    char at_176[24];
    int32_t sine, cosine;
    char at_208[12];
    uint8_t fill[4];
    char at_224[50];
    uint8_t conversion, at_275, turn;
    char at_277[3];
    uint8_t maps_fds;
    char at_281[71];
    uint8_t cores;
    char at_353[7];
    uint8_t has_handles;
    char at_361[143];
};
_Static_assert(sizeof(struct image) == 56 && offsetof(struct image, storage) == 46, "the driver's image");
_Static_assert(sizeof(struct task) == 504 && offsetof(struct task, has_handles) == 360, "the driver's task");

/* The low two bits of a task's conversion are for YUV to RGB, and the next two for the way back. */
enum { TO_RGB = 3, FROM_RGB = 12 };

struct core {
    uint32_t version[3], mask;
    int is_rga3, needs_low_memory, least_width, most_source, most_target, scale_shift, row_alignment;
};
struct chip { const char *name; int count; struct core cores[3]; };

/* rga_limits.c. A check gives NULL, or one word for the rule that is broken. */
const struct chip *rga_chip(const char *name);
int is_rgb(uint32_t format);
uint32_t row_bytes(uint32_t format, uint32_t pixels);
uint64_t image_bytes(uint32_t format, uint32_t stride, uint32_t rows);
int is_simulated(const struct task *task);
const char *check_task(const struct task *task, uint64_t source_size, uint64_t target_size);
const char *check_core(const struct core *core, const struct task *task, int memory_is_low);

/* rga_drawing.c */
int draw(const struct task *task, const uint8_t *source, uint8_t *target);
