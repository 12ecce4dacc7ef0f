/* RGA's pixels: an average when shrinking, and a straight line between neighbours when enlarging.
 *
 * This is not the hardware's arithmetic. It is all in integers, because the emulator's floats are slow.
 */
#include "rga.h"

#include <stdlib.h>
#include <string.h>

enum { CHANNELS = 3, WEIGHT_BITS = 11, WHOLE = 1 << WEIGHT_BITS, MOST_TAPS = 32, COLOUR_BITS = 14 };

/* The source pixels that make one target pixel, along one axis. The weights add up to WHOLE. */
struct taps { int first, count, weights[MOST_TAPS]; };

static struct taps taps_for(int place, int from, int to) {
    if (from < to) {
        int64_t centre = ((2LL * place + 1) * from - to) * WHOLE / (2 * to);
        if (centre <= 0) return (struct taps){0, 1, {WHOLE}};
        if (centre >= (int64_t)(from - 1) * WHOLE) return (struct taps){from - 1, 1, {WHOLE}};
        return (struct taps){centre / WHOLE, 2, {WHOLE - centre % WHOLE, centre % WHOLE}};
    }
    struct taps taps = {.first = place * from / to};
    for (int given = 0; given < WHOLE; taps.count++) {
        int covered = (taps.first + taps.count + 1) * to - place * from;
        int so_far = covered >= from ? WHOLE : covered * WHOLE / from;
        taps.weights[taps.count] = so_far - given;
        given = so_far;
    }
    return taps;
}

/* One channel of one row: pixel x is at start[(x >> shift) * step]. */
struct samples { const uint8_t *start; int step, shift; };

/* Channels are R, G, B or Y, U, V. */
static struct samples samples_of(const struct image *image, const uint8_t *memory, int y, int channel) {
    static const uint8_t no_colour = 128;
    size_t pitch = row_bytes(image->format, image->stride), plane = pitch * image->rows;
    const uint8_t *row = memory + y * pitch, *chroma = memory + plane;
    int pixel = row_bytes(image->format, 1);
    switch (image->format) {
    case RGB: case RGBA: return (struct samples){row + channel, pixel, 0};
    case BGR: case BGRA: return (struct samples){row + 2 - channel, pixel, 0};
    case YUYV: return channel ? (struct samples){row + 2 * channel - 1, 4, 1} : (struct samples){row, 2, 0};
    case UYVY: return channel ? (struct samples){row + 2 * channel - 2, 4, 1} : (struct samples){row + 1, 2, 0};
    }
    if (!channel) return (struct samples){row, 1, 0};
    switch (image->format) {
    case NV12: return (struct samples){chroma + y / 2 * pitch + channel - 1, 2, 1};
    case NV21: return (struct samples){chroma + y / 2 * pitch + 2 - channel, 2, 1};
    case NV16: return (struct samples){chroma + y * pitch + channel - 1, 2, 1};
    case I420: return (struct samples){chroma + (channel - 1) * (plane / 4) + y / 2 * (pitch / 2), 1, 1};
    }
    return (struct samples){&no_colour, 0, 0};
}

/* A channel of the target is its row of factors times the source's three, plus the row's last entry. */
struct matrix { int rows[CHANNELS][CHANNELS + 1]; };

static void set_row(int *row, double first, double second, double third, double offset) {
    double values[] = {first, second, third, offset + .5};
    for (int i = 0; i <= CHANNELS; i++) row[i] = values[i] * (1 << COLOUR_BITS) + (values[i] < 0 ? -.5 : .5);
}

static struct matrix matrix_for(int conversion) {
    int is_709 = conversion == TO_RGB || conversion == FROM_RGB, is_full = conversion == 2 || conversion == 4;
    double red = is_709 ? .2126 : .299, blue = is_709 ? .0722 : .114, green = 1 - red - blue;
    double black = is_full ? 0 : 16, luma = is_full ? 1 : 255 / 219., chroma = is_full ? 1 : 255 / 224.;
    double from_u = 2 * (1 - blue) * chroma, from_v = 2 * (1 - red) * chroma;
    double u[] = {0, -from_u * blue / green, from_u}, v[] = {from_v, -from_v * red / green, 0};
    struct matrix matrix;
    for (int i = 0; i < CHANNELS; i++) {
        if (conversion & TO_RGB) set_row(matrix.rows[i], luma, u[i], v[i], -black * luma - 128 * (u[i] + v[i]));
        else if (conversion & FROM_RGB) set_row(matrix.rows[i], red / luma, green / luma, blue / luma, black);
        else set_row(matrix.rows[i], i == 0, i == 1, i == 2, 0);
    }
    return matrix;
}

static void put_pixel(uint32_t format, uint8_t *pixel, const struct matrix *matrix, const int *values) {
    for (int i = 0; i < (format == GREY ? 1 : CHANNELS); i++) {
        const int *row = matrix->rows[i];
        int value = (row[0] * values[0] + row[1] * values[1] + row[2] * values[2] + row[3]) >> COLOUR_BITS;
        pixel[format == BGR || format == BGRA ? 2 - i : i] = value < 0 ? 0 : value > 255 ? 255 : value;
    }
    if (format == RGBA || format == BGRA) pixel[3] = 255;
}

static uint8_t *target_row(const struct image *image, uint8_t *memory, int y) {
    return memory + (size_t)(image->y + y) * row_bytes(image->format, image->stride) + row_bytes(image->format, image->x);
}

/* Mix the source rows that make one target row. */
static void mix_rows(const struct image *image, const uint8_t *memory, const struct taps *taps, int (*mixed)[CHANNELS]) {
    int left = image->x, width = image->width;
    memset(mixed, 0, width * sizeof *mixed);
    for (int tap = 0; tap < taps->count; tap++)
        for (int channel = 0, weight = taps->weights[tap]; channel < CHANNELS; channel++) {
            struct samples row = samples_of(image, memory, image->y + taps->first + tap, channel);
            for (int x = 0; x < width; x++) mixed[x][channel] += weight * row.start[((left + x) >> row.shift) * row.step];
        }
}

int draw(const struct task *task, const uint8_t *source, uint8_t *target) {
    const struct image *from = &task->source, *to = &task->target;
    int pixel = row_bytes(to->format, 1);
    if (task->mode == FILL) {
        for (int y = 0; y < to->height; y++)
            for (int x = 0; x < to->width; x++) memcpy(target_row(to, target, y) + x * pixel, task->fill, pixel);
        return 0;
    }
    struct matrix matrix = matrix_for(task->conversion);
    struct taps *columns = malloc(to->width * sizeof *columns);
    int (*mixed)[CHANNELS] = malloc(from->width * sizeof *mixed), status = columns && mixed ? 0 : ENOMEM;
    for (int x = 0; !status && x < to->width; x++) columns[x] = taps_for(x, from->width, to->width);
    for (int y = 0; !status && y < to->height; y++) {
        struct taps rows = taps_for(y, from->height, to->height);
        mix_rows(from, source, &rows, mixed);
        uint8_t *row = target_row(to, target, y);
        for (int x = 0; x < to->width; x++) {
            int values[CHANNELS];
            for (int channel = 0; channel < CHANNELS; channel++) {
                int sum = WHOLE * WHOLE / 2;
                for (int tap = 0; tap < columns[x].count; tap++)
                    sum += columns[x].weights[tap] * mixed[columns[x].first + tap][channel];
                values[channel] = sum >> 2 * WEIGHT_BITS;
            }
            put_pixel(to->format, row + x * pixel, &matrix, values);
        }
    }
    free(columns);
    free(mixed);
    return status;
}
