/* Which tasks each chip's RGA cores accept. */
#include "rga.h"

#include <string.h>

enum { LINEAR = 1, ONE = 65536, MOST_ROW_BYTES = 32768 };

#define RGA3(mask) {{3, 0, 0x76831}, mask, 1, 0, 68, 8176, 8128, 3, 16}
#define RGA2(minor, revision, mask, needs_low_memory, most_target) \
    {{3, minor, revision}, mask, 0, needs_low_memory, 2, 8192, most_target, 4, 4}

static const struct chip chips[] = {
    {"rk3588", 3, {RGA3(1), RGA3(2), RGA2(2, 0x63318, 4, 1, 4096)}},
    {"rk3576", 2, {RGA2(0xe, 0x19357, 4, 0, 8192), RGA2(0xe, 0x19357, 8, 0, 8192)}},
    {"rk3568", 1, {RGA2(2, 0x63318, 4, 1, 4096)}},
    {"rk3562", 1, {RGA2(6, 0x92812, 4, 0, 4096)}},
};

const struct chip *rga_chip(const char *name) {
    for (size_t i = 0; i < sizeof chips / sizeof *chips; i++)
        if (!name || !strcmp(name, chips[i].name)) return &chips[i];
    return NULL;
}

int is_rgb(uint32_t format) { return format == RGB || format == BGR || format == RGBA || format == BGRA; }

/* Of the first plane. 0 for an unknown format. */
uint32_t row_bytes(uint32_t format, uint32_t pixels) {
    switch (format) {
    case RGBA: case BGRA: return 4 * pixels;
    case RGB: case BGR: return 3 * pixels;
    case YUYV: case UYVY: return 2 * pixels;
    case NV12: case NV21: case NV16: case I420: case GREY: return pixels;
    }
    return 0;
}

uint64_t image_bytes(uint32_t format, uint32_t stride, uint32_t rows) {
    uint64_t plane = (uint64_t)row_bytes(format, stride) * rows;
    if (format == NV12 || format == NV21 || format == I420) return plane * 3 / 2;
    return format == NV16 ? 2 * plane : plane;
}

/* The hardware also turns, mirrors, blends, reads tiles and writes YUV. */
int is_simulated(const struct task *task) {
    const struct image *source = &task->source, *target = &task->target;
    if (target->storage != LINEAR || !(is_rgb(target->format) || target->format == GREY)) return 0;
    if (task->mode == FILL) return 1;
    return task->mode == COPY && source->storage == LINEAR && row_bytes(source->format, 1) && !task->pattern.memory &&
           task->turn <= 1 && !task->sine && task->cosine == ONE;
}

static const char *check_image(const struct task *task, const struct image *image, uint64_t size) {
    int has_chroma = !is_rgb(image->format) && image->format != GREY;
    if (task->has_handles && image->second_memory) return "second_handle";
    if (image->x + image->width > image->stride || image->y + image->height > image->rows) return "rectangle";
    if (row_bytes(image->format, image->stride) > MOST_ROW_BYTES) return "stride";
    if (image_bytes(image->format, image->stride, image->rows) > size) return "buffer_size";
    if (has_chroma && (image->x | image->y | image->width | image->height | image->rows) & 1) return "odd";
    return NULL;
}

/* What no core can do. The driver lets some of these through, and the picture is then wrong. */
const char *check_task(const struct task *task, uint64_t source_size, uint64_t target_size) {
    const struct image *source = &task->source, *target = &task->target;
    if (!task->has_handles && !task->maps_fds) return "physical_address";
    const char *broken = check_image(task, target, target_size);
    if (broken || task->mode == FILL) return broken;
    int to_rgb = !is_rgb(source->format) && is_rgb(target->format);
    int from_rgb = is_rgb(source->format) && !is_rgb(target->format);
    if (to_rgb != !!(task->conversion & TO_RGB) || from_rgb != !!(task->conversion & FROM_RGB)) return "conversion";
    if (!task->turn && (source->width != target->width || source->height != target->height)) return "unscaled";
    return check_image(task, source, source_size);
}

static const char *check_side(const struct core *core, const struct image *image, int most) {
    if (image->width < core->least_width || image->height < 2) return "small";
    if (image->width > most || image->height > most) return "large";
    if (core->is_rga3) {
        if (image->x + image->width > core->most_source || image->y + image->height > core->most_source) return "large";
        if (image->format == GREY || image->format == I420) return "format";
    }
    return row_bytes(image->format, image->stride) % core->row_alignment ? "alignment" : NULL;
}

static int scales(const struct core *core, int from, int to) {
    return from >> core->scale_shift <= to && to <= from << core->scale_shift;
}

const char *check_core(const struct core *core, const struct task *task, int memory_is_low) {
    const struct image *source = &task->source, *target = &task->target;
    const char *broken = check_side(core, target, core->most_target);
    if (broken) return broken;
    if (task->mode == FILL) {
        if (core->is_rga3) return "fill";
    } else {
        if ((broken = check_side(core, source, core->most_source))) return broken;
        if (!scales(core, source->width, target->width) || !scales(core, source->height, target->height)) return "scale";
    }
    return core->needs_low_memory && !memory_is_low ? "high_memory" : NULL;
}
